"""Multi-process RMA and atomics. Each job of rma/job checks its own results."""

import pytest

from harness.counters import Counters
from harness.paths import BUILD
from tests.peers import MIB, ONE_RAIL

pytestmark = pytest.mark.native

all_links = pytest.mark.parametrize("link", ["shm", "udp", pytest.param("verbs", marks=ONE_RAIL)])

RAIL_ENDS = ["FI_IBRES_DEVICES=rxe0a", "FI_IBRES_DEVICES=rxe0b"]


def run_job(host, job, rank_settings, **variables):
    """The ranks take their variables from rank_settings in turn."""
    command = [BUILD / "fabtests-ext/rma/job", job, *rank_settings]
    return Counters(host.run(command, {"FI_PROVIDER": "ibres", "FI_IBRES_STATS": 1, **variables}))


@all_links
@pytest.mark.parametrize(
    ("job", "minimum_mib"), [("passive-target", 18), ("shmem", 2), ("stencil", 1), ("multiply", 3)]
)
def test_job(link_host, link, job, minimum_mib):
    counters = run_job(link_host, job, RAIL_ENDS if link == "verbs" else [])
    assert counters.get_carried_bytes(link) >= minimum_mib * MIB


@all_links
def test_dead_target(link_host, link):
    rank_settings, timeout = (RAIL_ENDS, 3) if link == "verbs" else ([], 2)
    counters = run_job(link_host, "dead-target", rank_settings, FI_IBRES_PEER_TIMEOUT=timeout)
    assert counters.get_carried_bytes(link) >= 3 * MIB


@pytest.mark.parametrize(
    ("links", "rank_settings"),
    [
        pytest.param(["shm", "udp"], ["FI_IBRES_HOST=a", "FI_IBRES_HOST=b"], id="shm-udp"),
        pytest.param(
            ["shm", "verbs", "udp"],
            [
                f"FI_IBRES_HOST=a {RAIL_ENDS[0]}",
                f"FI_IBRES_HOST=b {RAIL_ENDS[1]}",
                "FI_IBRES_HOST=c FI_IBRES_LINKS=udp",
            ],
            id="shm-verbs-udp",
            marks=ONE_RAIL,
        ),
    ],
)
def test_one_counter_over_several_links_with_loss(host, links, rank_settings):
    rank_count, operation_count, operand_size = 8, 256, 8
    host.set_udp_loss(10)
    counters = run_job(host, "counter", rank_settings)
    for link in links:
        # Each link carries the operands of at least two ranks.
        assert counters.get_carried_bytes(link) >= 2 * operation_count * operand_size
    assert counters.get_sum("rma", "atomics") == rank_count * operation_count
    assert counters.get_sum("endpoint", "resends") > 0
