"""Memory, descriptors, threads and queue pairs stay constant over long runs."""

import random
import time
from collections import Counter

import pytest

from harness.commands import make_strict_environment
from harness.counters import Counters
from harness.rails import (
    TWO_RAILS,
    RailJob,
    cut_rail,
    make_rail_launch_command,
    restore_rail,
    shape_rail,
)
from tests.peers import MIB, PEER
from tests.programs import build_job
from tests.tiers import make_link_params, prepare

pytestmark = pytest.mark.full

# What two ranks may happen to lack at the first sample: receive buffers that a reopened adapter
# has yet to touch; the cache monitor's descriptors and thread; their connections.
ALLOWED_GROWTH = {"memory_kib": 8192, "descriptors": 4, "threads": 2, "queue_pairs": 4}


@pytest.mark.parametrize("link", make_link_params("shm", "udp", "verbs"))
def test_open_and_close_cycles(link_host, link):
    command = [PEER, "open-close", 200 if link == "verbs" else 10000]
    link_host.run(command, {"FI_PROVIDER": "ibres", "FI_IBRES_STATS": 0}, timeout=1500)


def sample_resources(job):
    """Sum the ranks' resources, once the last fault's lookups and connections have ended."""
    time.sleep(15)
    job.wait_for_traffic(0)
    job.wait_for_traffic(1)
    job.wait_for_round()
    pids = job.host.run_script("pgrep ^checked-job").split()
    assert len(pids) == 2
    totals = Counter()
    for pid in pids:
        scripts = {
            "memory_kib": f"awk '/^RssAnon:/ {{ print $2 }}' /proc/{pid}/status",
            "descriptors": f"ls /proc/{pid}/fd | wc -l",
            "threads": f"ls /proc/{pid}/task | wc -l",
            "queue_pairs": f"rdma resource show qp pid {pid} | wc -l",
        }
        totals.update({name: int(job.host.run_script(script)) for name, script in scripts.items()})
    return totals


def inject_random_fault(job, generator):
    rail = generator.randrange(2)
    device = f"rxe{rail}{generator.choice('ab')}"
    fault = generator.choice(["cut", "cut-both", "loss", "device-fatal", "qp-fatal", "cq-error"])
    print(f"{fault} at {device}")
    if fault == "cut":
        cut_rail(job.host, rail)
    elif fault == "cut-both":
        cut_rail(job.host, 0)
        cut_rail(job.host, 1)
    elif fault == "loss":
        shape_rail(job.host, rail, "netem limit 10000 loss 5%")
    else:
        job.raise_event(fault, device)
    job.wait_for_round()
    job.raise_event("device-back", device)
    restore_rail(job.host, 0)
    restore_rail(job.host, 1)
    time.sleep(generator.randrange(4))


@pytest.mark.guest(options=TWO_RAILS)
@prepare(build_job, "openmpi4")
@pytest.mark.packages("procps")
def test_ten_minutes_of_faults(host):
    command = make_rail_launch_command([build_job("openmpi4"), MIB, f"{host.directory}/stop"])
    job = RailJob(host, command, make_strict_environment("mlx5"))
    job.wait_for_traffic(0)
    job.wait_for_traffic(1)
    generator = random.Random(1)
    samples = []
    for seconds in (60, 540):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            inject_random_fault(job, generator)
        samples.append(sample_resources(job))
    counters = Counters(job.stop())
    before, after = samples
    print(f"after 1 minute: {dict(before)}\nafter 10 minutes: {dict(after)}")
    print({name: counters.get_sum("endpoint", name) for name in ("failovers", "mends")})
    assert before["queue_pairs"] > 0
    for name, growth in ALLOWED_GROWTH.items():
        assert after[name] <= before[name] + growth, name
