"""Summarizes the simulated times that "collectives" collects."""

from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path
from typing import NamedTuple

from bench.plots import run_gnuplot

PLACEMENTS = ("block", "cyclic", "random")
BACKGROUNDS = ("quiet", "busy")
ROOTED_COLLECTIVES = ("scatter", "gather")
TOPOLOGY_ALGORITHMS = ("linear", "hosts", "switches", "knomial")
MPI_SELECTORS = ("ompi", "mpich", "mvapich2")

# Each column shows the fastest of its algorithms.
COLUMNS = {
    "bound": ("bound",),
    "flat": ("binomial", "bruck-rotated:2"),
    "forced": ("binomial", *TOPOLOGY_ALGORITHMS),
    "MPIs": MPI_SELECTORS,
}
LINE_FORMAT = "{:36} {:>12}" + " {:>6}" * len(COLUMNS)


class Case(NamedTuple):
    rank_count: int
    placement: str
    background: str
    collective: str
    size: int


# Microseconds, by case and algorithm.
Times = Mapping[Case, Mapping[str, float]]


def format_summary(times: Times) -> str:
    """Give the time of "auto" in each case, and each column's time as a multiple of it."""
    lines = [LINE_FORMAT.format("simulated", "auto, us", *COLUMNS)]
    for case, by_name in times.items():
        entries = [" ".join(map(str, case)), f"{by_name['auto']:.3f}"]
        for names in COLUMNS.values():
            best = min((by_name[name] for name in names if name in by_name), default=None)
            entries.append("-" if best is None else f"{best / by_name['auto']:.2f}")
        lines.append(LINE_FORMAT.format(*entries))
    return "\n".join(lines)


def draw_rooted(times: Times, rank_counts: Iterable[int], output: Path) -> None:
    """Plot scatter and gather relative to their lower bound."""
    panels = (
        f"{rank_count} {placement} {background} {collective}"
        for rank_count, background, collective, placement in product(
            rank_counts, BACKGROUNDS, ROOTED_COLLECTIVES, PLACEMENTS
        )
    )
    data = (
        (" ".join(map(str, case[:4])), name, case.size, time / by_name["bound"])
        for case, by_name in sorted(times.items())
        if case.collective in ROOTED_COLLECTIVES
        for name, time in by_name.items()
    )
    names = ("auto", "binomial", *MPI_SELECTORS)
    run_gnuplot("collectives.gnuplot", output, data, panels=panels, names=names)
