"""Command lines: running them on this machine, in namespaces or in the guest."""

import os
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.paths import EXT, STRICT_LIBRARY, TOP

Argument = str | int | Path
Command = Sequence[Argument]
Environment = Mapping[str, Argument]

LINKS = ("shm", "udp", "verbs")


class CommandError(Exception):
    """A command exited with a nonzero status."""

    def __init__(self, command: str, status: int, output: str) -> None:
        super().__init__(f"exit status {status} from {command}\n{output}")
        self.output = output


def quote_command(command: Command) -> str:
    return shlex.join(map(str, command))


def run_command(
    command: Command, environment: Environment | None = None, directory: Path = TOP
) -> str:
    """Run command on this machine and return its stdout, or raise CommandError."""
    result = subprocess.run(
        [str(argument) for argument in command],
        env=os.environ | {name: str(value) for name, value in (environment or {}).items()},
        cwd=directory,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    if result.returncode:
        raise CommandError(quote_command(command), result.returncode, result.stdout + result.stderr)
    return result.stdout


def make_env_command(environment: Environment, command: Command = ()) -> list[str]:
    """Prefix command with env(1), which adds environment."""
    return ["env", *(f"{name}={value}" for name, value in environment.items()), *map(str, command)]


def make_isolated_command(command: Command) -> list[str]:
    """Prefix command with lab/isolate, where only loopback exists and /tmp is private."""
    return [str(EXT / "lab/isolate"), *map(str, command)]


@dataclass(frozen=True)
class GuestOptions:
    """The options of lab/run; see its --help."""

    rail_count: int = 0
    has_numa: bool = False
    memory_mib: int = 4096
    timeout_seconds: int = 86400
    shared_directories: tuple[Path, ...] = ()
    path_count: int = 0

    def make_command(self, command: Command, is_interactive: bool = False) -> list[str]:
        """Return the command line that boots this guest and runs command in it."""
        options: list[Argument] = ["--memory", self.memory_mib, "--timeout", self.timeout_seconds]
        if self.rail_count:
            options += ["--rails", self.rail_count]
        if self.path_count:
            options += ["--paths", self.path_count]
        if self.has_numa:
            options.append("--numa")
        if is_interactive:
            options.append("--interactive")
        for directory in self.shared_directories:
            options += ["--share", directory]
        return [str(argument) for argument in (EXT / "lab/run", *options, "--", *command)]


def make_link_command(link: str, command: Command) -> list[str]:
    """Restrict ibres to link, and run command in the guest for verbs, else in namespaces."""
    restricted = make_env_command({"FI_IBRES_LINKS": link}, command)
    if link == "verbs":
        return GuestOptions().make_command(restricted)
    return make_isolated_command(restricted)


def make_strict_environment(profile: str) -> dict[str, Argument]:
    """Return the variables that make Soft-RoCE behave as mlx5, irdma or infiniband."""
    return {"IBRES_STRICT": profile, "LD_PRELOAD": STRICT_LIBRARY}
