import pytest

from bench.samples import Result, Sample, parse_results
from bench.table import build_rows, compute_spread, format_table


def make_samples(cell="latency:8", unit="us", link="udp", **values_by_name):
    return [
        Sample("fabric", link, name, cell, unit, value)
        for name, values in values_by_name.items()
        for value in values
    ]


def get_ratios(samples):
    return [row.ratio for row in build_rows(samples)]


def test_spread_is_half_the_range_over_the_median():
    assert compute_spread([9, 10, 14]) == 0.25


@pytest.mark.parametrize(
    ("cell", "unit", "expected"),
    [("latency:8", "us", 1.5), ("rate:8", "k/s", 0.25), ("loss:relative", "x", 0.25)],
)
def test_ratio_compares_medians_with_the_best_baseline(cell, unit, expected):
    samples = make_samples(cell, unit, ibres=[100, 1, 2], rxd=[8], tcp=[2, 4])
    assert get_ratios(samples) == [expected]


@pytest.mark.parametrize(("size", "expected"), [(16384, 2), (16385, 4)])
def test_raw_is_no_baseline_nor_is_tcp_above_16_kib(size, expected):
    samples = make_samples(f"latency:{size}", ibres=[2], raw=[1], tcp=[4], rxd=[8])
    assert get_ratios(samples) == [expected]


@pytest.mark.parametrize(("complete", "incomplete"), [("shm", "shm+far"), ("shm+far", "shm")])
def test_row_has_no_ratio_if_a_baseline_ran_only_at_the_other_distance(complete, incomplete):
    samples = make_samples(link=complete, ibres=[1], shm=[3], ucx=[2])
    samples += make_samples(link=incomplete, ibres=[3], shm=[9])
    ratios = {row.group.link: row.ratio for row in build_rows(samples)}
    assert ratios == {complete: 2, incomplete: None}


def test_table_lists_the_lowest_ratio_first_and_then_the_smallest_size():
    samples = make_samples("latency:1000", ibres=[2000], rxd=[4000])
    samples += make_samples("latency:200", ibres=[18, 22], rxd=[40])
    samples += make_samples("put:8", ibres=[2], rxd=[1], raw=[0.5])
    samples += make_samples("get:8", rxd=[3])
    lines = format_table(build_rows(samples)).splitlines()
    assert [" ".join(line.split()) for line in lines[1:]] == [
        "- fabric udp get:8 - - us - rxd 3.000",
        "0.50 fabric udp put:8 ibres 2.000 us 0% raw 0.500 (0.25) rxd 1.000 (0.50)",
        "2.00 fabric udp latency:200 ibres 20.0 us 10% rxd 40.0 (2.00)",
        "2.00 fabric udp latency:1000 ibres 2000 us 0% rxd 4000 (2.00)",
    ]


def test_results_are_parsed_among_log_lines():
    output = "latency:8 0.5 us 800 +far\nUCX WARN no device\n\nidle 0.1 %\nat 12 ms it retried\n"
    far, near = parse_results(output)
    assert (far, near) == (Result("latency:8", 0.5, "us", 800, True), Result("idle", 0.1, "%"))
    assert far.to_sample("mpich", "shm", "ucx").link == "shm+far"
    assert near.to_sample("mpich", "shm", "ucx").link == "shm"
