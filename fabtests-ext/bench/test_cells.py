import pytest

from bench.cells import expand_cells, is_valid_cell, select_family


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        ("latency", ["latency:0", "latency:16383", "latency:16384"]),
        ("rate", ["rate:0", "rate:16383"]),
        ("reused", ["reused:16384"]),
        ("put", ["put:16383", "put:16384"]),
        ("barrier", ["barrier:0"]),
        ("rate:65536", ["rate:65536"]),
        ("instructions", ["instructions"]),
    ],
)
def test_pattern_expands_to_the_sizes_that_apply(item, expected):
    assert expand_cells([item], [0, 16383, 16384]) == expected


def test_all_includes_every_family_but_not_resident_memory():
    cells = expand_cells(["all"], [8])
    assert select_family(cells, "rma") == ["put:8", "get:8", "swap:8"]
    assert {"latency:8", "fresh:8", "allreduce:8"} <= set(cells)
    assert "resident:8" not in cells


@pytest.mark.parametrize("cell", ["", "latency:", "latency:-1", "latency:8:8", "resident", "all:8"])
def test_malformed_cell_is_rejected(cell):
    assert not is_valid_cell(cell)
