from bench.collective_results import Case, format_summary


def test_each_column_is_its_fastest_algorithm_relative_to_auto():
    times = {
        Case(1024, "block", "quiet", "gather", 8): {
            "auto": 10, "bound": 5, "binomial": 20, "hosts": 11, "ompi": 30, "mpich": 25,
        },
        Case(1024, "block", "quiet", "alltoall", 8): {"auto": 4, "bruck-rotated:2": 6},
    }  # fmt: skip
    assert [" ".join(line.split()) for line in format_summary(times).splitlines()] == [
        "simulated auto, us bound flat forced MPIs",
        "1024 block quiet gather 8 10.000 0.50 2.00 1.10 2.50",
        "1024 block quiet alltoall 8 4.000 - 1.50 - -",
    ]
