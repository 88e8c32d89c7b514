"""Packet loss and unresponsive peers, on each link where they apply."""

import time
from pathlib import Path

import pytest

from tests.peers import MIB, ONE_RAIL

pytestmark = pytest.mark.native

VERBS = pytest.param("verbs", marks=ONE_RAIL)
FULL_VERBS = pytest.param("verbs", marks=[ONE_RAIL, pytest.mark.full])
lossy_links = pytest.mark.parametrize("link", ["udp", FULL_VERBS])
all_links = pytest.mark.parametrize("link", ["shm", "udp", VERBS])

REMOTE_PORT = 7400


@pytest.mark.parametrize("link", ["udp", VERBS])
def test_stream_with_loss(peers, link):
    peers.set_loss(10)
    counters = peers.exchange(200 if link == "verbs" else 2000, MIB)
    assert counters.get_sum("endpoint", "resends") > 0


@lossy_links
@pytest.mark.parametrize("next_action", ["sleep", "close"])
@pytest.mark.parametrize("earlier_message_count", [0, 3])
def test_inject_lost_before_sender_idles(peers, earlier_message_count, next_action):
    receiver = peers.start(peers.remote, "receive", earlier_message_count)
    sender = peers.start(peers.local, "inject", earlier_message_count, next_action)
    peers.wait_for_sync_file("ready")
    peers.set_loss(100)
    peers.create_sync_file("link-down")
    peers.wait_for_sync_file("injected")
    time.sleep(0.2)
    assert not peers.host.has_file("received")
    peers.set_loss(0)
    peers.finish(receiver, sender)
    assert peers.read_counters().get_sum("endpoint", "resends") > 0


@lossy_links
@pytest.mark.parametrize("next_action", ["sleep", "close"])
def test_ack_lost_before_receiver_idles(peers, link, next_action):
    timeout = 0 if next_action == "sleep" else {"udp": 3, "verbs": 8}[link]
    ports = f"{REMOTE_PORT}-{REMOTE_PORT}"
    receiver = peers.start(
        peers.remote, "receive-then-idle", next_action, FI_IBRES_PORT_RANGE=ports
    )
    sender = peers.start(peers.local, "wait-for-ack", next_action, FI_IBRES_PEER_TIMEOUT=timeout)
    peers.wait_for_sync_file("ready")
    if link == "verbs":
        peers.host.set_qdisc("netem loss 100%", "rail0b")
    peers.host.set_input_filter(f"udp sport {REMOTE_PORT} drop")
    peers.create_sync_file("link-down")
    peers.wait_for_sync_file("received")
    if next_action == "close":
        peers.finish(receiver)
    else:
        time.sleep(0.2)
        assert not peers.host.has_file("completed")
    peers.host.set_input_filter()
    peers.set_loss(0)
    peers.finish(receiver, sender)


@all_links
@pytest.mark.parametrize("fault", ["killed", "stopped"])
def test_peer_unresponsive_past_the_timeout(peers, link, fault):
    victim = peers.start(peers.remote, "echo", "victim")
    survivor = peers.start(peers.remote, "echo", "survivor")
    timeout = 8 if link == "verbs" else 2
    client = peers.start(peers.local, "expect-peer-failure", fault, FI_IBRES_PEER_TIMEOUT=timeout)
    peers.wait_for_sync_file("ready")
    if fault == "killed":
        victim.kill()
    else:
        victim.suspend()
    peers.create_sync_file("fault-injected")
    peers.wait_for_sync_file("failure-detected")
    if fault == "stopped":
        victim.resume()
    peers.create_sync_file("resumed")
    peers.finish(client)
    peers.create_sync_file("finish")
    peers.finish(survivor)
    if fault == "stopped":
        peers.finish(victim)


def start_send_to_suspended_peer(peers, timeout):
    victim = peers.start(peers.remote, "echo", "victim")
    client = peers.start(peers.local, "expect-peer-resume", FI_IBRES_PEER_TIMEOUT=timeout)
    peers.wait_for_sync_file("ready")
    victim.suspend()
    peers.create_sync_file("fault-injected")
    peers.wait_for_sync_file("posted")
    return client, victim


def resume_peer_and_finish(peers, client, victim):
    victim.resume()
    peers.finish(client)
    peers.create_sync_file("finish")
    peers.finish(victim)


@pytest.mark.parametrize("link", ["shm", "udp", FULL_VERBS])
def test_peer_suspended_with_no_timeout(peers):
    client, victim = start_send_to_suspended_peer(peers, timeout=0)
    time.sleep(1)
    resume_peer_and_finish(peers, client, victim)


@pytest.mark.parametrize("link", ["shm", "udp"])
def test_whole_job_suspended_past_the_timeout(peers):
    """A scheduler suspends the job, and resumes one process before the other."""
    client, victim = start_send_to_suspended_peer(peers, timeout=3)
    client.suspend()
    time.sleep(4)
    client.resume()
    time.sleep(0.2)
    resume_peer_and_finish(peers, client, victim)


@all_links
def test_concurrent_connects_to_a_suspended_server(peers, link):
    """The first attempts are lost, and the retries queue up at the server."""
    process_count, endpoint_count = (2, 12) if link == "verbs" else (4, 50)
    server = peers.start(peers.remote, "accept-clients", process_count * endpoint_count)
    peers.wait_for_sync_file("server")
    server.suspend()
    peers.set_loss(100)
    names = [f"clients{index}" for index in range(process_count)]
    clients = [peers.start(peers.local, "connect-clients", name, endpoint_count) for name in names]
    for name in names:
        peers.wait_for_sync_file(name)
    peers.set_loss(0)
    time.sleep(0.5)
    server.resume()
    peers.finish(server, *clients)


@pytest.mark.parametrize("link", ["shm", VERBS])
def test_peer_with_only_udp_is_unreachable(peers):
    survivor = peers.start(peers.remote, "echo", "survivor", FI_IBRES_LINKS="udp")
    peers.finish(peers.start(peers.local, "unreachable", "client", "survivor"))
    peers.create_sync_file("finish")
    peers.finish(survivor)
    assert "allow udp in FI_IBRES_LINKS" in peers.read_log()


@pytest.mark.parametrize("link", ["udp"])
@pytest.mark.parametrize(
    ("arguments", "minimum_count"),
    [
        pytest.param(["malformed-packets", 2000], 2000, id="malformed"),
        pytest.param(["truncated-packets"], 1, id="truncated"),
    ],
)
def test_invalid_datagrams_are_counted(peers, arguments, minimum_count):
    peers.finish(peers.start(peers.local, *arguments))
    counters = peers.read_counters()
    drop_counts = [counters.get_sum("endpoint", name) for name in ("malformed", "foreign", "stale")]
    assert sum(drop_counts) >= minimum_count


@pytest.mark.skipif(any(Path("/sys/class/infiniband").glob("*")), reason="there is an adapter")
@pytest.mark.parametrize(
    ("link", "variables", "setting"),
    [
        pytest.param("verbs", {}, "FI_IBRES_LINKS", id="only-link"),
        pytest.param(
            "shm,verbs,udp", {"FI_IBRES_REQUIRE": "verbs"}, "FI_IBRES_REQUIRE", id="required"
        ),
    ],
)
def test_verbs_without_an_adapter(peers, variables, setting):
    assert setting in peers.open_endpoint(**variables)
