"""MPICH's test suite, under an MPI that sends everything through one link of ibres.

The suite's own runtests is not used, because it takes the counters for errors.
"""

import os
import re
from collections import defaultdict
from dataclasses import dataclass

import pytest

from harness.commands import make_env_command
from harness.counters import Counters, remove_counter_lines
from harness.mpi import MPI_NAMES, install_mpi, is_mpi_available
from tests import mpich_suite, tiers
from tests.programs import build_library

COLLECTIVES = (
    *("barrier", "broadcast", "scatter", "gather"),
    *("allgather", "alltoall", "reduce", "allreduce"),
)


@dataclass(frozen=True)
class Run:
    link: str
    mpi_name: str
    # "all", "short", "sample", or "preloaded" for the coll part with libibres-mpi.so.
    selection: str

    def __str__(self):
        return f"{self.link}-{self.mpi_name}-{self.selection}"

    @property
    def tier(self):
        return "guest" if self.link == "verbs" else "suites"

    def list_cases(self):
        if self.selection in ("short", "sample"):
            return mpich_suite.list_cases(self.mpi_name, self.selection)
        cases = mpich_suite.list_cases(self.mpi_name)
        return [case for case in cases if self.selection == "all" or case.matches(r"coll/\S+")]

    def make_marks(self):
        marks = [getattr(pytest.mark, self.tier), *tiers.require_mpi(self.mpi_name)]
        if self.selection == "preloaded":
            marks.append(tiers.prepare(build_library, self.mpi_name))
        return marks


DEFAULT_RUNS = [Run("udp", "mpich", "short")]
FULL_RUNS = [
    *(
        Run(link, name, selection)
        for link in ("shm", "udp")
        for name in MPI_NAMES
        for selection in ("all", "preloaded")
    ),
    *(Run("verbs", name, "sample") for name in MPI_NAMES),
]


def make_case_params(run):
    if not is_mpi_available(run.mpi_name):
        yield pytest.param(run, None, id=str(run), marks=run.make_marks())
        return
    for case in run.list_cases():
        if cause := mpich_suite.find_exception(run.mpi_name, case):
            mark = pytest.mark.skip(cause)
        else:
            mark = tiers.prepare(mpich_suite.build_program, run.mpi_name, case.program)
        yield pytest.param(run, case, id=f"{run}-{case.line}", marks=[*run.make_marks(), mark])


def pytest_generate_tests(metafunc):
    # Listing a run's cases configures the suite, so only the selected runs are listed.
    runs = FULL_RUNS if metafunc.config.getoption("full") else DEFAULT_RUNS
    runs = [run for run in runs if run.tier in tiers.get_selected_tiers(metafunc.config)]
    if metafunc.function is test_case:
        params = [param for run in runs for param in make_case_params(run)]
    else:
        is_preloaded = metafunc.function is test_every_collective_ran_in_ibres
        params = [
            pytest.param(run, id=str(run), marks=run.make_marks())
            for run in runs
            if (run.selection == "preloaded") == is_preloaded
        ]
    names = ["run", "case"] if metafunc.function is test_case else ["run"]
    metafunc.parametrize(names, params)


def launch_case(host, run, case, provider):
    """Return whether the case passed, and its output."""
    environment = {
        # Open MPI would bind each of two ranks, with all its threads, to one core.
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "PRTE_MCA_hwloc_default_binding_policy": "none",
    }
    if provider == "default":
        # Open MPI 5 would otherwise choose libfabric here too.
        environment["OMPI_MCA_pml"] = "ob1"
    elif case.program.startswith("rma/"):
        environment |= {"OMPI_MCA_btl": "self,ofi", "OMPI_MCA_osc": "rdma,sm"}
    program = [mpich_suite.build_program(run.mpi_name, case.program), *case.get_options("arg")]
    if (run.selection, provider) == ("preloaded", "ibres"):
        program = make_env_command({"LD_PRELOAD": build_library(run.mpi_name)}, program)
    time_limit = int(os.environ.get("MPI_TIME_LIMIT") or [*case.get_options("timeLimit"), 180][0])
    command = [
        # In one file, the counters could land in the middle of the verdict.
        *("sh", "-c", '"$@" 2>errors; status=$?; cat errors; exit $status', "sh"),
        *("timeout", "--kill-after=10", time_limit, "env", *case.get_options("env")),
        *install_mpi(run.mpi_name).make_launch_command(
            provider, case.rank_count, program, environment
        ),
    ]
    variables = {"FI_IBRES_LINKS": run.link, "FI_IBRES_STATS": 1}
    result = host.run_unchecked(command, variables, timeout=time_limit + 60)
    # As in runtests, a case passes if it prints "No Errors" and nothing else.
    verdict = remove_counter_lines(result.output).replace("\0", "").strip()
    return result.status == 0 and verdict in ("No Errors", "No errors"), result.output


def describe_baselines(host, run, case):
    """Tell a fault of ibres from one of the MPI or of the case."""
    # Open MPI's btl needs atomics, which tcp lacks.
    needs_sockets = case.program.startswith("rma/") and run.mpi_name != "mpich"
    return "; ".join(
        f"over {provider} it {'passes' if launch_case(host, run, case, provider)[0] else 'fails'}"
        for provider in ("sockets" if needs_sockets else "tcp", "default")
    )


@pytest.fixture(scope="session")
def counters_by_run():
    """The counters of each case that has passed, by run and then by case."""
    return defaultdict(dict)


# The largest cases take longer than the default, three times if they fail.
@pytest.mark.timeout(7200)
def test_case(host, run, case, counters_by_run):
    total_kib = int(re.search(r"MemTotal: *(\d+)", host.read_file("/proc/meminfo"))[1])
    for gibibytes in case.get_options("mem"):
        if float(gibibytes) * 2**20 >= total_kib / 2:
            pytest.skip(f"needs {gibibytes} GB, over half of the memory")
    has_passed, output = launch_case(host, run, case, "ibres")
    assert has_passed, describe_baselines(host, run, case)
    assert len(re.findall(r"(?m)^ibres: pid=\d+ endpoint ", output)) >= case.rank_count
    counters = Counters(output)
    assert case.rank_count == 1 or counters.get_carried_bytes(run.link) > 0
    counters_by_run[run][case] = counters


def sum_counters(counters_by_case, part, group, *names):
    counters = [value for case, value in counters_by_case.items() if case.matches(rf"{part}/\S+")]
    if len(counters) <= 3:
        pytest.skip(f"needs more than {len(counters)} passed cases of the {part} part")
    return sum(value.get_sum(group, name) for value in counters for name in names)


def test_rma_cases_used_the_providers_rma(run, counters_by_run):
    """Some cases make no access, and some kinds of window need none from the provider."""
    assert sum_counters(counters_by_run[run], "rma", "rma", "operations", "atomics") > 0


def test_every_collective_ran_in_ibres(run, counters_by_run):
    """A case of other calls, or of intercommunicators, gives the library nothing."""
    for name in COLLECTIVES:
        assert sum_counters(counters_by_run[run], "coll", "collectives", name) > 0, name
