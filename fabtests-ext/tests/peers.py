"""Starts faults/peer at both ends of a link, and injects faults between them."""

import re
from dataclasses import dataclass, field

import pytest

from harness.commands import Argument, Environment, GuestOptions
from harness.counters import Counters
from harness.host import Host, Process
from harness.paths import BUILD

PROGRAMS = BUILD / "fabtests-ext/faults"
PEER = PROGRAMS / "peer"
MIB = 1 << 20

# The guest of the fault and RMA tests.
ONE_RAIL = pytest.mark.guest(options=GuestOptions(rail_count=1, has_numa=True))


@dataclass
class Side:
    """How the processes at one end of the link start."""

    prefix: list[Argument] = field(default_factory=list)
    environment: dict[str, Argument] = field(default_factory=dict)


class Peers:
    """The processes share one log, and synchronize through files in the working directory."""

    def __init__(self, host: Host, links: str) -> None:
        self.host = host
        self.local = Side()
        self.remote = Side()
        host.environment |= {"FI_PROVIDER": "ibres", "FI_IBRES_STATS": 1, "FI_IBRES_LINKS": links}
        host.write_file("log")
        if host.is_guest:
            self.local.environment["FI_IBRES_DEVICES"] = "rxe0a"
            self.remote.environment["FI_IBRES_DEVICES"] = "rxe0b"

    def start(self, side: Side, *arguments: Argument, **variables: Argument) -> Process:
        environment: Environment = side.environment | variables
        process = self.host.start([*side.prefix, PEER, *arguments], environment, log="log")
        print(f"$ {process.command_line}")
        return process

    def finish(self, *processes: Process) -> None:
        for process in processes:
            assert process.wait() == 0, process.command_line

    def create_sync_file(self, name: str) -> None:
        self.host.write_file(name)

    def wait_for_sync_file(self, name: str) -> None:
        script = f"[[ -e {name} || $'\\n'$(<log) == *$'\\npeer: '* ]]"
        self.host.wait_until(lambda: self.host.test_condition(script), f"the file {name}")
        assert self.host.has_file(name), f"a process failed before creating {name}"

    def read_log(self) -> str:
        return self.host.read_file("log")

    def read_counters(self) -> Counters:
        return Counters(self.read_log())

    def set_loss(self, percent: int) -> None:
        if self.host.is_guest:
            self.host.set_qdisc(f"netem loss {percent}%", "rail0a", "rail0b")
        else:
            self.host.set_udp_loss(percent)

    def exchange(self, message_count: int, first_size: int) -> Counters:
        """Stream checked messages in both directions."""
        self.finish(
            self.start(self.local, "exchange", "a", "b", message_count, first_size),
            self.start(self.remote, "exchange", "b", "a", message_count, first_size),
        )
        counters = self.read_counters()
        assert counters.get_sum("endpoint", "received") == 2 * message_count
        return counters

    def open_endpoint(self, **variables: Argument) -> str | None:
        """Return None if a local endpoint opens, else the provider's one line of explanation."""
        command = [*self.local.prefix, PEER, "open"]
        result = self.host.run_unchecked(command, self.local.environment | variables)
        if result.status == 0:
            return None
        lines = [
            line
            for line in result.output.splitlines()
            if not re.match("peer: |strict: failed", line)
        ]
        assert len(lines) == 1
        return lines[0]
