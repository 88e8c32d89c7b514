"""Measurements: as the benchmark programs print them, and as the table takes them."""

from typing import NamedTuple

FAR_SUFFIX = "+far"


class Sample(NamedTuple):
    """One measurement. Samples that agree in layer, link and cell are compared."""

    layer: str
    link: str
    name: str
    cell: str
    unit: str
    value: float


class Result(NamedTuple):
    """What a benchmark program prints: CELL VALUE UNIT [TIMED_BYTES [+far]]."""

    cell: str
    value: float
    unit: str
    timed_bytes: int = 0
    is_far: bool = False

    def to_sample(self, layer: str, link: str, name: str) -> Sample:
        """Far cores count as another link, so they are never compared with near ones."""
        link += FAR_SUFFIX if self.is_far else ""
        return Sample(layer, link, name, self.cell, self.unit, self.value)


def parse_results(output: str) -> list[Result]:
    """Skip other lines, because MPI libraries and UCX log to standard output."""
    results = []
    for fields in map(str.split, output.splitlines()):
        if len(fields) < 3 or fields[4:] not in ([], [FAR_SUFFIX]):
            continue
        try:
            value, timed_bytes = float(fields[1]), int(fields[3]) if fields[3:] else 0
        except ValueError:
            continue
        results.append(Result(fields[0], value, fields[2], timed_bytes, bool(fields[4:])))
    return results
