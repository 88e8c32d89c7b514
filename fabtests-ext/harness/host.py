"""Runs processes and injects faults in a test's own namespaces, natively or in the guest."""

import itertools
import os
import shlex
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from harness.commands import (
    Argument,
    Command,
    CommandError,
    Environment,
    GuestOptions,
    make_isolated_command,
    quote_command,
)
from harness.shell import Shell

WAIT_TIMEOUT_SECONDS = int(os.environ.get("IBRES_TEST_TIMEOUT", "120"))
COMMAND_TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class Result:
    status: int
    output: str


class Host:
    """A PID namespace with an empty working directory. All its processes end with it."""

    def __init__(self, shell: Shell, is_guest: bool) -> None:
        self._shell = shell
        self._poll_interval = 0.2 if is_guest else 0.05
        self._log_numbers = itertools.count()
        self._cleanup_scripts: list[str] = []
        self.is_guest = is_guest
        # Added to the environment of every process.
        self.environment: dict[str, Argument] = {}
        # Otherwise bash reports each process that a test kills.
        shell.send_line("exec 2>/dev/null")
        self.directory = self.run_script('cd "$(mktemp -d)" && export TMPDIR=$PWD && pwd').strip()

    def run_script(self, script: str) -> str:
        """Run shell code that does not block, and return its stdout."""
        return self._shell.run_script(script)

    def test_condition(self, script: str) -> bool:
        return self.run_script(f"if {script}; then printf true; fi") == "true"

    def add_cleanup(self, script: str) -> None:
        """Register script, once, to restore the guest for the next test."""
        if script not in self._cleanup_scripts:
            self._cleanup_scripts.append(script)

    def run_cleanups(self) -> None:
        while self._cleanup_scripts:
            self.run_script(self._cleanup_scripts.pop())

    def has_file(self, path: Argument) -> bool:
        return self.test_condition(f"[[ -e {quote_command([path])} ]]")

    def read_file(self, path: Argument) -> str:
        return self.run_script(quote_command(["cat", path]))

    def write_file(self, path: Argument, text: str = "") -> None:
        self.run_script(f"printf %s {shlex.quote(text)} >{quote_command([path])}")

    def start(
        self, command: Command, environment: Environment | None = None, log: str | None = None
    ) -> "Process":
        """Start command, appending its stdout and stderr to the file log."""
        log = log or f"output-{next(self._log_numbers)}"
        variables = {**self.environment, **(environment or {})}
        assignments = (f"{name}={quote_command([value])}" for name, value in variables.items())
        line = " ".join((*assignments, quote_command(command)))
        pid = self.run_script(f": >>{log}; {line} >>{log} 2>&1 & printf $!")
        return Process(self, int(pid), line, log)

    def run_unchecked(
        self,
        command: Command,
        environment: Environment | None = None,
        timeout: float = COMMAND_TIMEOUT_SECONDS,
    ) -> Result:
        """Run command to its end. Its output also goes to sys.stdout, for a failure's report."""
        process = self.start(command, environment)
        print(f"$ {process.command_line}")
        try:
            status = process.wait(timeout)
        finally:
            output = process.read_log()
            print(output, end="")
        return Result(status, output)

    def run(
        self,
        command: Command,
        environment: Environment | None = None,
        timeout: float = COMMAND_TIMEOUT_SECONDS,
    ) -> str:
        """Run command, which must succeed, and return its stdout and stderr together."""
        result = self.run_unchecked(command, environment, timeout)
        if result.status:
            raise CommandError(quote_command(command), result.status, "")
        return result.output

    def wait_until(
        self, predicate: Callable[[], object], event: str, timeout: float = WAIT_TIMEOUT_SECONDS
    ) -> None:
        deadline = time.monotonic() + timeout
        while not predicate():
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out after {timeout} s waiting for {event}")
            time.sleep(self._poll_interval)

    def wait_for_listener(self, server: "Process") -> None:
        """Wait until a TCP socket listens, or server has exited."""
        self.wait_until(
            lambda: self.run_script("ss -Hltn") or server.poll() is not None, "a listening socket"
        )

    def load_firewall_rules(self, rules: str) -> None:
        self.add_cleanup("nft flush ruleset")
        self.run_script(f"nft -f - <<<{shlex.quote(rules)}")

    def set_input_filter(self, rule: str = "") -> None:
        """Replace the nftables rule for incoming IPv4 packets, RoCE's among them.

        The input hook is used because a drop on output is reported to the sender.
        """
        self.load_firewall_rules(
            "add table ip faults\n"
            "add chain ip faults input { type filter hook input priority 0; }\n"
            "flush chain ip faults input\n" + (rule and f"add rule ip faults input {rule}")
        )

    def set_udp_loss(self, percent: int) -> None:
        rule = f"meta l4proto udp numgen random mod 100 <= {percent - 1} drop"
        self.set_input_filter(rule if percent else "")

    def set_qdisc(self, qdisc: str, *interfaces: str) -> None:
        lines = "\n".join(f"qdisc replace dev {name} root {qdisc}" for name in interfaces)
        self.run_script(f"tc -batch - <<<{shlex.quote(lines)}")
        for name in interfaces:
            self.add_cleanup(f"tc qdisc delete dev {name} root")


@dataclass
class Process:
    host: Host
    pid: int
    command_line: str
    log: str
    status: int | None = None

    def poll(self) -> int | None:
        """Return the exit status, or None while the process exists."""
        if self.status is None:
            script = f"kill -0 {self.pid} || {{ wait {self.pid}; printf $?; }}"
            if status := self.host.run_script(script):
                self.status = int(status)
        return self.status

    def wait(self, timeout: float = COMMAND_TIMEOUT_SECONDS) -> int:
        self.host.wait_until(
            lambda: self.poll() is not None, f"the exit of {self.command_line}", timeout
        )
        assert self.status is not None
        return self.status

    def send_signal(self, name: str) -> None:
        self.host.run_script(f"kill -{name} {self.pid}")

    def kill(self) -> None:
        self.send_signal("KILL")
        self.wait()

    def suspend(self) -> None:
        """Send SIGSTOP, and wait until every thread has stopped."""
        self.send_signal("STOP")
        script = f"! grep -qsE '^State:.[^T]' /proc/{self.pid}/task/*/status"
        self.host.wait_until(lambda: self.host.test_condition(script), f"{self.pid} to stop")

    def resume(self) -> None:
        self.send_signal("CONT")

    def read_log(self) -> str:
        return self.host.read_file(self.log)


@contextmanager
def open_native_host() -> Iterator[Host]:
    shell = Shell(make_isolated_command(["bash"]))
    try:
        yield Host(shell, is_guest=False)
    finally:
        shell.close()


class Guest:
    """Keeps a guest running between tests, for as long as they ask for the same options."""

    def __init__(self) -> None:
        self._shell: Shell | None = None
        self._options: GuestOptions | None = None
        # Clear it after a change that no cleanup script reverts. The next test boots another.
        self.is_reusable = True

    @contextmanager
    def open_host(self, options: GuestOptions) -> Iterator[Host]:
        if not self._shell or options != self._options:
            self.close()
            self._shell = Shell(options.make_command(["bash"], is_interactive=True))
            self._options = options
        self.is_reusable = True
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            # A nested shell takes over stdin, and its exit ends the test's processes.
            self._shell.send_line("unshare --pid --fork --mount-proc bash")
            self._shell.run_script(
                "busybox mount --bind /dev/null /proc/kallsyms &&"
                " busybox mount -t tmpfs tmpfs /dev/shm"
            )
            host = Host(self._shell, is_guest=True)
            yield host
            if self.is_reusable and self._shell.is_ready:
                self._shell.send_line("exit")
                host.run_cleanups()
                on_failure.pop_all()

    def close(self) -> None:
        if self._shell:
            self._shell.close()
            self._shell = None
