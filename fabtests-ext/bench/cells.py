"""The cells of timing.c. A cell is a pattern at one message size: PATTERN:BYTES."""

from collections.abc import Iterable, Sequence

# Each family runs in a process of its own, because it needs other provider capabilities.
FAMILIES = {
    "messages": (
        *("latency", "resident", "untagged", "vector"),
        *("rate", "unexpected", "multi", "reused", "rotating"),
    ),
    "fresh": ("fresh",),
    "rma": ("put", "get", "swap"),
    "collectives": (
        *("barrier", "broadcast", "scatter", "gather"),
        *("allgather", "alltoall", "reduce", "allreduce"),
    ),
}

# "resident" is left out: peak memory depends on every earlier cell in the process.
TIMED_PATTERNS = [name for family in FAMILIES.values() for name in family if name != "resident"]

# Streams are reported as a message rate below this size, and as a bandwidth from it on.
MIN_BANDWIDTH_SIZE = 16384


def is_valid_cell(cell: str) -> bool:
    """Tell whether cell is an item of --cells."""
    pattern, separator, size = cell.partition(":")
    is_timed = pattern in TIMED_PATTERNS and (size.isdecimal() or not separator)
    return is_timed or cell in ("all", "instructions", "resident:8")


def select_sizes(pattern: str, sizes: Sequence[int]) -> list[int]:
    match pattern:
        case "barrier":
            return [0]
        case "rate":
            return [size for size in sizes if size < MIN_BANDWIDTH_SIZE]
        case "reused" | "rotating":
            return [size for size in sizes if size >= MIN_BANDWIDTH_SIZE]
        case "latency" | "untagged" | "vector" | "fresh" | "unexpected":
            return list(sizes)
        case _:
            # A 0-byte RMA operation or collective would not reach the transport.
            return [size for size in sizes if size > 0]


def expand_cells(items: Iterable[str], sizes: Sequence[int]) -> list[str]:
    """Replace "all" and each bare pattern with cells at the applicable sizes."""
    cells = []
    for item in items:
        if item == "all":
            cells += expand_cells(TIMED_PATTERNS, sizes)
        elif item in TIMED_PATTERNS:
            cells += [f"{item}:{size}" for size in select_sizes(item, sizes)]
        else:
            cells.append(item)
    return cells


def select_family(cells: Iterable[str], family: str) -> list[str]:
    return [cell for cell in cells if cell.partition(":")[0] in FAMILIES[family]]
