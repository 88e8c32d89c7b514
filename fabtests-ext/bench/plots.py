"""Draws with the gnuplot scripts in this directory, which get their data as variables."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.table import Row, get_size
from harness.commands import run_command
from harness.provision import install_packages


def run_gnuplot(
    script: str, output: Path, data: Iterable[Sequence[object]], **lists: Iterable[str]
) -> None:
    """The script gets the rows of data as $data, and each keyword as an array of strings."""
    install_packages("gnuplot-nox")
    lines = ["$data << END", *("\t".join(map(str, row)) for row in data), "END"]
    for name, items in lists.items():
        quoted = [f'"{item}"' for item in items]
        lines.append(f"array {name}[{len(quoted)}] = [{', '.join(quoted)}]")
    lines += ["set datafile separator tab", Path(__file__).with_name(script).read_text()]
    # Captures stderr, where gnuplot warns of each line that has no points in a panel.
    with tempfile.NamedTemporaryFile("w") as file:
        print(*lines, sep="\n", file=file, flush=True)
        output.write_text(run_command(["gnuplot", file.name]))


def draw_curves(rows: Iterable[Row], output: Path) -> None:
    """Draw nothing if no cell has both a size and a ratio."""
    points = sorted(
        (row.group.cell.partition(":")[0], "/".join([*row.group[:2], row.name]), size, row.ratio)
        for row in rows
        if row.name and row.ratio and (size := get_size(row.group.cell)) is not None
    )
    if points:
        patterns, curves = (sorted({str(point[column]) for point in points}) for column in (0, 1))
        run_gnuplot("curves.gnuplot", output, points, patterns=patterns, curves=curves)
