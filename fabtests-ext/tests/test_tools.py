"""The installed programs, the examples, and the manual's agreement with the provider."""

import json
import os
import re
from pathlib import Path

import pytest

from harness.paths import BUILD, INSTALL, PROVIDER_DIRECTORY, TOP
from harness.rails import TWO_RAILS
from tests import tiers
from tests.peers import Peers

pytestmark = [pytest.mark.native, pytest.mark.packages("libfabric-bin")]

MANUAL = (TOP / "man/fi_ibres.7.md").read_text()
PROVIDER = PROVIDER_DIRECTORY / "libibres-fi.so"
IBRES_INFO = INSTALL / "bin/ibres_info"


def run_expecting_failure(host, command, **variables):
    result = host.run_unchecked(command, variables)
    assert result.status != 0
    return result.output


def test_manual_lists_every_setting(host):
    settings = re.findall(r"(?m)^# (FI_IBRES_\w+):", host.run(["fi_info", "-e"]))
    assert settings
    section = MANUAL.partition("\n# RUNTIME PARAMETERS\n")[2].partition("\n# ")[0]
    assert sorted(re.findall(r"(?m)^`(FI_IBRES_\w+)`$", section)) == sorted(settings)


def test_manual_lists_every_capability(host):
    reported = re.search(" caps:.*", host.run(["fi_info", "-p", "ibres", "-v"]))[0]
    documented = re.search(r"(?ms)^Capabilities$.*?^$", MANUAL)[0]
    assert sorted(re.findall(r"FI_\w+", documented)) == sorted(re.findall(r"FI_\w+", reported))


def test_manual_gives_the_limits(host):
    output = host.run(["fi_info", "-p", "ibres", "-v"])
    rows = re.findall(r"(?m)^\| `(\w+)\.(\w+)` \| (\d+) ", MANUAL)
    assert len(rows) > 5
    for structure, field, value in rows:
        section = re.search(rf"(?m)^    fi_{structure}:\n(     .*\n)+", output)[0]
        assert f" {field}: {value}\n" in section


def test_fi_info_lists_the_provider_without_fi_provider(host):
    assert "provider: ibres" in host.run(["fi_info"])


def test_provider_has_its_usdt_probes(host):
    probes = re.findall(r"Name: (\w+)", host.run(["readelf", "-n", PROVIDER]))
    assert set(probes) >= {"resend", "failover", "rendezvous"}


def test_provider_exports_only_its_entry_point(host):
    symbols = host.run(["nm", "-D", "--defined-only", "-j", PROVIDER]).split()
    assert [symbol for symbol in symbols if not symbol.startswith("_")] == ["fi_prov_ini"]


@pytest.mark.parametrize(
    ("example", "expected"),
    [("message", "sent by shm"), ("rma", "40 became 42"), ("collective", "sums are 42 and 42")],
)
def test_example(host, example, expected):
    assert expected in host.run([BUILD / "examples" / example])


def test_info_prints_json(host):
    host.run(["sh", "-c", '"$0" --json >report', IBRES_INFO])
    report = json.loads(host.read_file("report"))
    assert report["udp"]["interface"] == "lo"
    assert report["shm"]
    assert report["problems"]


def test_info_refuses_an_invalid_setting(host):
    assert "FI_IBRES_SL" in run_expecting_failure(host, [IBRES_INFO], FI_IBRES_SL=99)


@pytest.mark.parametrize("directory", ["", "/nonexistent"])
def test_info_fails_if_libfabric_does_not_find_the_provider(host, directory):
    output = run_expecting_failure(host, [IBRES_INFO], FI_PROVIDER_PATH=directory)
    assert f"FI_PROVIDER_PATH is {directory or 'not set'}; set it to {PROVIDER_DIRECTORY}" in output


def test_info_says_why_the_provider_does_not_load(host):
    host.write_file(PROVIDER.name, "truncated")
    output = run_expecting_failure(host, [IBRES_INFO], FI_PROVIDER_PATH=host.directory)
    assert f"{PROVIDER.name}: file too short" in output


def test_info_shows_a_running_process(host):
    peers = Peers(host, "shm,udp")
    victim = peers.start(peers.remote, "echo", "victim")
    client = peers.start(peers.local, "expect-peer-resume")
    peers.wait_for_sync_file("ready")
    victim.suspend()
    peers.create_sync_file("fault-injected")
    peers.wait_for_sync_file("posted")
    query = [IBRES_INFO, "--pid", client.pid]
    host.wait_until(
        lambda: re.search(r"send of \d+ bytes, waiting", host.run(query)), "the pending send"
    )
    assert re.search(r"peer 127.0.0.1:\d+: shm, [1-9]", host.run(query))
    assert "as its owner" in run_expecting_failure(host, [IBRES_INFO, "--pid", 1])
    # Another user exists only outside a user namespace.
    if os.geteuid() == 0 and "4294967295" in Path("/proc/self/uid_map").read_text():
        script = f'setpriv --reuid 65534 /proc/self/fd/9 --pid {client.pid} 9<"$0"'
        assert "as its owner" in run_expecting_failure(host, ["sh", "-c", script, IBRES_INFO])


def test_info_checks_two_hosts_over_udp(host):
    host.start([IBRES_INFO, "--serve"])
    assert re.search("(?m)^lo to .* 20 of 20", host.run([IBRES_INFO, "--check", "127.0.0.1"]))


@pytest.mark.full
@pytest.mark.guest(options=TWO_RAILS)
class TestInfoOnVerbs:
    def test_lists_adapters(self, host):
        pattern = "rxe0a:1, used true, kind RoCE v2, gid ::ffff:10.1.0.1, .*mtu 4096"
        assert re.search(pattern, host.run([IBRES_INFO]))

    def test_finds_a_small_path_mtu(self, host):
        host.start([IBRES_INFO, "--serve"], {"FI_IBRES_DEVICES": "rxe0b,rxe1b"})
        check = [IBRES_INFO, "--check", "127.0.0.1"]
        output = host.run(check, {"FI_IBRES_DEVICES": "rxe0a,rxe1a"})
        assert "rxe1a:1 to ::ffff:10.1.1.2: 20 of 20" in output
        host.set_input_filter("udp dport 4791 meta length > 1500 drop")
        output = run_expecting_failure(host, check, FI_IBRES_DEVICES="rxe0a")
        assert "rxe0a:1 has no loss-free path" in output

    def test_names_a_port_that_is_down(self, host):
        tiers.GUEST.is_reusable = False
        host.run_script("ip link set rail1b down")
        assert re.search("rxe1b:1, used false.*is down", host.run([IBRES_INFO]))
