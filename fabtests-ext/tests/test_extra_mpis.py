"""MPICH 4.3, MVAPICH and Intel MPI, for which only ibres_run or the modulefile selects ibres."""

import pytest

from harness.counters import Counters
from harness.mpi import EXTRA_MPI_NAMES, parse_ring_bytes
from tests.peers import MIB
from tests.programs import build_job
from tests.test_ibres_run import IBRES_RUN, LAUNCH_AGENT, LOAD_MODULE
from tests.tiers import make_link_params, prepare, require_mpi

pytestmark = [
    pytest.mark.full,
    pytest.mark.packages("environment-modules"),
    pytest.mark.parametrize(
        "mpi_name",
        [
            pytest.param(name, marks=[prepare(build_job, name), *require_mpi(name)])
            for name in EXTRA_MPI_NAMES
        ],
    ),
]

# What a site's MPI module may have set, and ibres must override.
SITE_ENVIRONMENT = {"MPIR_CVAR_CH4_NETMOD": "ucx", "I_MPI_OFI_PROVIDER": "tcp"}

SELECTORS = {
    "ibres_run": [IBRES_RUN],
    "module": ["bash", "-c", f'{LOAD_MODULE} && exec "$@"', "bash"],
}


def run_checked_job(host, mpi, link, selector, options, largest_size):
    job = [mpi.get_tool("mpiexec"), *options, build_job(mpi.name), largest_size]
    host.environment["HOME"] = host.directory
    output = host.run(mpi.make_activated_command([*SELECTORS[selector], *job]), SITE_ENVIRONMENT)
    assert Counters(output).get_carried_bytes(link) >= parse_ring_bytes(output)


@pytest.mark.parametrize("link", make_link_params("shm", "udp", "verbs"))
def test_checked_job(link_host, link, mpi):
    link_host.environment |= mpi.make_no_shm_environment()
    rank_count, largest_size = (2, 100000) if link_host.is_guest else (4, 4 * MIB)
    run_checked_job(link_host, mpi, link, "ibres_run", ["-n", rank_count], largest_size)


@pytest.mark.native
@pytest.mark.parametrize("selector", SELECTORS)
def test_checked_job_on_two_hosts(host, mpi, selector):
    host.environment |= {"FI_IBRES_LINKS": "udp", "FI_IBRES_STATS": 1}
    host.write_file("agent", LAUNCH_AGENT)
    host.run_script("chmod +x agent")
    options = ["-launcher", "ssh", "-launcher-exec", f"{host.directory}/agent"]
    options += ["-localhost", "127.0.0.1", "-hosts", "localhost,remote", "-ppn", 1, "-n", 2]
    run_checked_job(host, mpi, "udp", selector, options, MIB)
