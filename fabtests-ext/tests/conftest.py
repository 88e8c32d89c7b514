"""Fixtures that several test modules use."""

from collections.abc import Iterator

import pytest

from harness.host import Host
from harness.mpi import Mpi, install_mpi
from tests import tiers
from tests.peers import Peers


@pytest.fixture
def host(request: pytest.FixtureRequest) -> Iterator[Host]:
    """Namespaces for this test alone: in the guest if it is marked guest, else native."""
    with tiers.open_host(request.node) as opened:
        yield opened


@pytest.fixture
def link_host(host: Host, link: str) -> Host:
    """The same, with ibres restricted to the test's link and printing its counters."""
    host.environment |= {"FI_IBRES_LINKS": link, "FI_IBRES_STATS": 1}
    return host


@pytest.fixture
def peers(host: Host, link: str) -> Iterator[Peers]:
    yield Peers(host, link)
    print(host.run_script("tail -n 40 log"))


@pytest.fixture
def mpi(mpi_name: str) -> Mpi:
    return install_mpi(mpi_name)
