"""The Intel MPI Benchmarks and mpi4py's test suite, unmodified, through ibres_run."""

import itertools
import re
from pathlib import Path

import pytest

from harness.commands import make_env_command
from harness.counters import Counters
from harness.mpi import Mpi, install_mpi
from harness.paths import EXT
from harness.provision import call_shell_function, install_conda_environment, run_once
from tests.peers import MIB
from tests.programs import build_library
from tests.test_ibres_run import IBRES_RUN
from tests.tiers import prepare, require_mpi

pytestmark = [pytest.mark.suites, pytest.mark.full, *require_mpi("intel")]

# How many of each program's benchmarks run on two ranks.
IMB_BENCHMARK_COUNTS = {"MPI1": 19, "NBC": 13, "P2P": 6, "RMA": 17}
IMB_MESSAGE_SIZE = MIB // 4
MPI4PY_VERBS_PATTERN = r"test_(cco_obj|util_pkl5)\.py"


@run_once
def fetch_mpi4py_suite():
    source = call_shell_function("need_source", "trixie", "mpi4py", library=EXT / "suites/build.sh")
    return Path(source) / "test/main.py"


def run_two_ranks(host, mpi, arguments):
    host.environment |= mpi.make_environment() | mpi.make_no_shm_environment()
    host.environment["HOME"] = host.directory
    command = [IBRES_RUN, mpi.get_tool("mpiexec"), "-n", 2, *arguments]
    return host.run(mpi.make_activated_command(command), timeout=1200)


@prepare(install_mpi, "intel")
@pytest.mark.parametrize(
    ("link", "program"),
    [
        *itertools.product(["shm", "udp"], IMB_BENCHMARK_COUNTS),
        pytest.param("verbs", "MPI1", marks=pytest.mark.guest),
    ],
)
def test_imb(link_host, link, program):
    """Intel's binaries do not verify the data that they receive."""
    mpi = install_mpi("intel")
    link_host.write_file("sizes", f"8\n{IMB_MESSAGE_SIZE}\n")
    options = ["-iter", 1, "-msglen", "sizes"]
    output = run_two_ranks(link_host, mpi, [mpi.get_tool(f"IMB-{program}"), *options])
    benchmarks = set(re.findall(r"# Benchmarking (\w+)", output))
    assert len(benchmarks) == IMB_BENCHMARK_COUNTS[program]
    assert "All processes entering MPI_Finalize" in output
    assert Counters(output).get_carried_bytes(link) >= len(benchmarks) * IMB_MESSAGE_SIZE


@prepare(fetch_mpi4py_suite)
@prepare(install_conda_environment, "mpi4py")
@pytest.mark.parametrize("link", ["shm", "udp", pytest.param("verbs", marks=pytest.mark.guest)])
def test_mpi4py(link_host, link):
    mpi = Mpi("openmpi5", install_conda_environment("mpi4py"))
    # After a failure on one rank, the other could wait forever in a collective.
    options = ["--verbose", "--failfast", "--no-builddir"]
    # Under pml/cm, this test of MPIX_Comm_revoke fails over the tcp provider too.
    options += ["-x", "testRevoke"]
    # The whole suite would take too long in the emulator.
    if link == "verbs":
        options += ["-i", MPI4PY_VERBS_PATTERN]
    arguments = [mpi.get_tool("python"), "-B", fetch_mpi4py_suite(), *options]
    output = run_two_ranks(link_host, mpi, arguments)
    assert int(re.search(r"Ran (\d+) tests", output)[1]) >= (100 if link == "verbs" else 2000)
    assert Counters(output).get_carried_bytes(link) >= MIB


@prepare(fetch_mpi4py_suite)
@prepare(install_conda_environment, "mpi4py")
@prepare(build_library, "openmpi5")
@pytest.mark.parametrize("link", ["shm"])
def test_mpi4py_collectives_with_the_library(link_host, link):
    mpi = Mpi("openmpi5", install_conda_environment("mpi4py"))
    options = ["--failfast", "--no-builddir", "-i", r"test_cco_(nb_)?(buf|vec|obj)\.py"]
    arguments = [mpi.get_tool("python"), "-B", fetch_mpi4py_suite(), *options]
    preload = {"LD_PRELOAD": build_library("openmpi5")}
    counters = Counters(run_two_ranks(link_host, mpi, make_env_command(preload, arguments)))
    for name in ("scatter", "gather", "allgather", "alltoall", "reduce_scatter", "shared_bytes"):
        assert counters.get_sum("collectives", name) > 0, name
