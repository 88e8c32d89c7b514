"""Valgrind's Memcheck reports nothing in ibres, nor in the data that it delivers."""

from xml.etree import ElementTree

import pytest

from tests.peers import MIB
from tests.programs import build_job
from tests.test_ibres_run import IBRES_RUN, parametrize_mpi

pytestmark = [
    pytest.mark.native,
    pytest.mark.full,
    pytest.mark.packages("valgrind"),
    pytest.mark.parametrize("link", ["shm", "udp"]),
]

MEMCHECK = ["valgrind", "--track-origins=yes", "--xml=yes", "--xml-file=memcheck.%p"]


def is_foreign_error(error):
    """The dynamic loader's strncmp() reads whole words. Open MPI leaves a field unset."""
    stacks = [[frame.findtext("fn") for frame in stack] for stack in error.iter("stack")]
    if "is_dst" in stacks[0]:
        return True
    return (
        stacks[0][0] == "opal_interval_tree_traverse"
        and "mca_rcache_base_vma_module_alloc" in stacks[-1]
    )


def assert_no_errors_in_ibres(host):
    names = host.run_script("ls memcheck.*").split()
    assert len(names) == 2
    for name in names:
        for error in ElementTree.fromstring(host.read_file(name)).iter("error"):
            if not error.findtext("kind").startswith("Leak"):
                assert is_foreign_error(error), ElementTree.tostring(error, "unicode")


def test_libfabric_program(peers):
    peers.local.prefix = peers.remote.prefix = MEMCHECK
    peers.exchange(40, MIB)
    assert_no_errors_in_ibres(peers.host)


@parametrize_mpi("openmpi4")
def test_mpi_job(link_host, mpi):
    link_host.environment |= mpi.make_environment() | {"HOME": link_host.directory}
    job = [mpi.get_tool("mpiexec"), "-n", 2, *MEMCHECK, build_job(mpi.name), 100000]
    assert "every byte right" in link_host.run([IBRES_RUN, *job])
    assert_no_errors_in_ibres(link_host)
