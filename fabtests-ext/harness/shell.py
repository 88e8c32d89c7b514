"""A long-lived bash process that executes the scripts that it is sent.

Python takes seconds to start under the guest's emulation, so it stays outside.
"""

import os
import secrets
import select
import subprocess
from collections.abc import Sequence

from harness.commands import CommandError

# Covers a guest's boot, with the first download of its kernel.
REPLY_TIMEOUT_SECONDS = 600


class ShellError(Exception):
    """The shell exited or stopped answering."""


class Shell:
    def __init__(self, command: Sequence[str]) -> None:
        """command must run bash on its own stdin and stdout."""
        self._process = subprocess.Popen(
            ["setpriv", "--pdeathsig", "TERM", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        # False while a reply is outstanding, so also after run_script() was interrupted.
        self.is_ready = True
        self.send_line("export SHELL_ERRORS=$(mktemp); trap 'rm \"$SHELL_ERRORS\"' EXIT")

    def send_line(self, line: str) -> None:
        assert self._process.stdin
        self._process.stdin.write(f"{line}\n".encode())
        self._process.stdin.flush()

    def run_script(self, script: str) -> str:
        """Return the stdout of script, which must not block, or raise CommandError."""
        if not self.is_ready:
            raise ShellError("the shell did not answer an earlier script")
        marker = f"@{secrets.token_hex(4)}@"
        self.is_ready = False
        # stderr goes to a file, because bash reports its jobs' deaths there at any time.
        self.send_line(
            f'{{ {script}\n}} </dev/null 2>"$SHELL_ERRORS" && printf {marker}0{marker} || '
            f'printf "%s" "{marker}$? $(<"$SHELL_ERRORS"){marker}"'
        )
        output, trailer, _ = self._read_reply(marker.encode()).split(marker)
        self.is_ready = True
        status, _, errors = trailer.partition(" ")
        if status != "0":
            raise CommandError(script, int(status), output + errors)
        return output

    def _read_reply(self, marker: bytes) -> str:
        assert self._process.stdout
        descriptor = self._process.stdout.fileno()
        reply = bytearray()
        while not (marker in reply[-4096:] and reply.count(marker) == 2):
            if not select.select([descriptor], [], [], REPLY_TIMEOUT_SECONDS)[0]:
                raise ShellError(f"no reply from the shell for {REPLY_TIMEOUT_SECONDS} s")
            data = os.read(descriptor, 1 << 16)
            if not data:
                raise ShellError(f"the shell exited with status {self._process.wait()}")
            reply += data
        return reply.decode(errors="replace")

    def close(self) -> None:
        """End the shell and every process in its namespace or guest."""
        with self._process:
            self._process.terminate()
