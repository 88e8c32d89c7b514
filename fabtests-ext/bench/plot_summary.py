"""Draws docs/performance.svg from the ratios in the first table of docs/performance.md."""

import argparse
import re
from itertools import dropwhile, takewhile

from bench.plots import run_gnuplot
from harness.paths import TOP


def parse_first_table(markdown: str) -> list[list[str]]:
    """Return the entries of the header and of each row."""
    lines = dropwhile(lambda line: not line.startswith("|"), markdown.splitlines())
    header, _, *rows = takewhile(lambda line: line.startswith("|"), lines)
    return [[entry.strip() for entry in line.strip("|").split("|")] for line in (header, *rows)]


def parse_ratio(entry: str) -> float:
    match = re.fullmatch(r".* \(([\d.]+)\)", entry)
    if not match:
        raise ValueError(f"expected 'MEDIAN (RATIO)', got {entry!r}")
    return float(match[1])


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    page = TOP / "docs/performance.md"
    header, *rows = parse_first_table(page.read_text())
    data = [
        (f"{link}: {measurement}", *map(parse_ratio, entries))
        for link, measurement, *entries in rows
    ]
    run_gnuplot("summary.gnuplot", page.with_suffix(".svg"), data, layers=header[2:])
