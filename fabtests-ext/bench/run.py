"""Compares ibres with its baselines between two processes, on the libfabric 2.6 runtime.

Each run measures every transport once. The table gives the medians, lowest ratio
first; a ratio above 1 means that ibres is better. Results from cores that share
no cache have separate rows, marked +far. A LIST is separated by commas.
"""

import argparse
import re
from collections.abc import Callable, Iterator
from itertools import product
from pathlib import Path
from typing import NamedTuple

from bench.cells import FAMILIES, expand_cells, is_valid_cell, select_family
from bench.driver import Report, install_libfabric_runtime, log, open_host, parse_positive_integer
from bench.measurement import Measurement, build_instruction_program, build_timing_program
from bench.plots import draw_curves
from bench.table import build_rows, format_table
from bench.transports import BROKEN_RMA, LAYERS, MPI_LAYERS, NAMES, TRANSPORTS, Transport
from harness.commands import LINKS
from harness.host import Host
from harness.mpi import build_mpi_library, install_mpi
from harness.provision import build_provider

EPILOG = """\
patterns:
  latency, untagged, vector  half a round trip: tagged, untagged, or in 4 segments
  fresh                      the time to map a new buffer, send it and get a reply
  rate                       messages per second, in acknowledged windows of 64
  unexpected, multi          the same with receives posted late, or FI_MULTI_RECV
  reused, rotating           bandwidth of such windows, through 1 or 64 buffers
  put, get, swap             the time to complete one operation
  barrier, broadcast, scatter, gather, allgather, alltoall, reduce, allreduce
                             the same, under MPI only
  resident:8                 peak memory of the process; run it as the only cell
  instructions               per 8-byte message in all threads, by callgrind;
                             counted once, if --layers includes fabric

FI_IBRES_* variables are passed to ibres. The exit status is 1 if a transport
failed or delivered wrong data, or if ibres's counters do not cover its bytes.

examples:
  run --layers fabric --links shm --cells latency:8
  run --cells all --threads single,safe --runs 3 --seconds 0.02 --keep out
  run guest --cells instructions --names ibres --keep out
  callgrind_annotate out/fabric-verbs-ibres.callgrind
"""

DEFAULT_CELLS = [
    *("latency:8", "latency:200", "latency:4096", "latency:9001", "latency:65536"),
    *("rate:8", "rate:200", "reused:1048576", "rotating:1048576", "rotating:100003"),
]
GUEST_SIZES = [0, 8, 200, 1500, 5000, 14001, 20000, 60001, 100003, 1048576, 4000037]


class Step(NamedTuple):
    """One invocation of a timing program within a run."""

    family: str
    threading: str
    layer: str
    transport: Transport


def parse_seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or float(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive number, got {text!r}")
    return float(text)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=EPILOG, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def add_list(option: str, is_valid: Callable[[str], bool], description: str) -> None:
        def parse_list(text: str) -> list[str]:
            for item in text.split(","):
                if not is_valid(item):
                    raise argparse.ArgumentTypeError(f"invalid item {item!r}; see --help")
            return text.split(",")

        parser.add_argument(option, type=parse_list, metavar="LIST", help=description)

    parser.add_argument(
        "site",
        nargs="?",
        choices=("native", "guest", "hosts"),
        default="native",
        help="native (default): shm and udp; guest: verbs on Soft-RoCE; "
        "hosts: verbs between this host and --other",
    )
    add_list("--layers", LAYERS.__contains__, "fabric (libfabric's API), openmpi5, mpich")
    add_list("--links", LINKS.__contains__, ", ".join(LINKS))
    add_list("--names", NAMES.__contains__, f"transports: {', '.join(NAMES)}")
    add_list("--cells", is_valid_cell, "PATTERN:BYTES, PATTERN for each of --sizes, or all")
    add_list("--sizes", str.isdecimal, "in bytes; default 0 to 64 MiB, or to 4 MiB in the guest")
    add_list(
        "--threads",
        ("single", "safe").__contains__,
        "single (default), safe (FI_THREAD_SAFE or MPI_THREAD_MULTIPLE)",
    )
    parser.add_argument("--other", metavar="HOST", help="needs ssh, and this tree at the same path")
    parser.add_argument("--runs", type=parse_positive_integer, help="default 5, or 3 in the guest")
    parser.add_argument("--seconds", type=parse_seconds, help="per cell and run; default 0.2")
    parser.add_argument(
        "--keep", type=Path, metavar="DIR", help="save samples, logs, profiles and curves.svg"
    )
    parser.set_defaults(layers=LAYERS, names=NAMES, threads=["single"], seconds=0.2)
    options = parser.parse_args()

    if (options.site == "hosts") != bool(options.other):
        parser.error("hosts and --other require each other")
    if options.other and not re.fullmatch(r"[A-Za-z0-9][\w.-]*", options.other):
        parser.error(f"--other expects a host name, got {options.other!r}")
    is_guest = options.site == "guest"
    options.links = options.links or (["shm", "udp"] if options.site == "native" else ["verbs"])
    options.runs = options.runs or (3 if is_guest else 5)
    sizes = options.sizes or (GUEST_SIZES if is_guest else [*GUEST_SIZES, 64 << 20])
    cells = options.cells or ([*DEFAULT_CELLS, "instructions"] if is_guest else DEFAULT_CELLS)
    options.cells = expand_cells(cells, [int(size) for size in sizes])
    return options


def select_transports(options: argparse.Namespace) -> list[Transport]:
    return [
        transport
        for transport in TRANSPORTS
        if transport.link in options.links and transport.name in options.names
    ]


def plan_run(options: argparse.Namespace) -> Iterator[Step]:
    """The transport varies fastest, so the samples that are compared are adjacent in time."""
    for family, threading, layer, transport in product(
        FAMILIES, options.threads, options.layers, select_transports(options)
    ):
        cells = select_family(options.cells, family)
        if not cells or layer not in transport.layers:
            continue
        if family == "collectives" and layer == "fabric":
            continue
        if family != "collectives" and transport.name == "ibres-coll":
            continue
        # raw_latency.c measures one cell, on one host.
        has_raw = "latency:8" in cells and threading == "single" and not options.other
        if transport.name == "raw" and not has_raw:
            continue
        if family == "rma" and (reason := BROKEN_RMA.get((layer, transport.name))):
            log(f"skipped: rma with {transport.name} on {transport.link} under {layer}: {reason}")
            continue
        yield Step(family, threading, layer, transport)


def select_counted_transports(options: argparse.Namespace) -> list[Transport]:
    if "instructions" not in options.cells or "fabric" not in options.layers:
        return []
    return [transport for transport in select_transports(options) if transport.is_countable()]


def take_samples(host: Host, options: argparse.Namespace, plan: list[Step], report: Report) -> None:
    for run in range(options.runs if plan else 0):
        log(f"run {run + 1} of {options.runs}")
        for family, threading, layer, transport in plan:
            measurement = Measurement(
                host, transport, layer, threading == "safe", options.other, options.keep
            )
            cells = select_family(options.cells, family)
            label = f"{family} with {transport.name} on {transport.link} under {layer}"
            with report.count_failure(label):
                report.add_samples(measurement.time_cells(family, cells, options.seconds))
    for transport in select_counted_transports(options):
        measurement = Measurement(host, transport, output_directory=options.keep)
        with report.count_failure(f"instructions with {transport.name} on {transport.link}"):
            report.add_samples(measurement.count_instructions())


def save_report(report: Report, directory: Path) -> None:
    rows = build_rows(report.samples)
    lines = (" ".join(map(str, sample)) + "\n" for sample in report.samples)
    (directory / "samples").write_text("".join(lines))
    (directory / "table").write_text(format_table(rows) + "\n")
    draw_curves(rows, directory / "curves.svg")


def main() -> int:
    options = parse_options()
    plan = list(plan_run(options))
    build_provider()
    install_libfabric_runtime()
    # The guest caches the host's files, so everything is built before it boots.
    for layer in {step.layer for step in plan} & set(MPI_LAYERS):
        build_timing_program(layer)
        build_mpi_library(install_mpi(layer))
    for transport in select_counted_transports(options):
        build_instruction_program(transport.name)
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)

    report = Report()
    try:
        with open_host(options.site) as host:
            take_samples(host, options, plan, report)
    finally:
        if options.keep:
            save_report(report, options.keep)
    return report.print_table()
