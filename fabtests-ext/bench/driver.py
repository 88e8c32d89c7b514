"""What the drivers share: building and running programs, and collecting their samples.

The drivers stay outside the namespaces and the guest, where only a shell runs.
"""

import argparse
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bench.samples import Sample
from bench.table import build_rows, format_table
from harness.commands import (
    Command,
    CommandError,
    Environment,
    GuestOptions,
    make_env_command,
    quote_command,
    run_command,
)
from harness.counters import Counters
from harness.host import Guest, Host, open_native_host
from harness.mpi import Mpi, install_mpi
from harness.paths import BUILD, EXT, TOP
from harness.shell import REPLY_TIMEOUT_SECONDS, Shell

SOURCE_DIRECTORY = EXT / "bench"
PROGRAM_DIRECTORY = BUILD / "fabtests-ext/bench"
C_FLAGS = ("-std=c23", "-D_GNU_SOURCE", "-O2")

KILL_DELAY_SECONDS = 10
PROGRAM_TIMEOUT_SECONDS = REPLY_TIMEOUT_SECONDS - 2 * KILL_DELAY_SECONDS
ERROR_LINE_COUNT = 20


class MeasurementError(OSError):
    """A program failed, or did not use the link under test."""


def log(message: str) -> None:
    print(message, file=sys.stderr)


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def parse_run_count(description: str | None) -> int:
    """Parse the command line of a driver whose only argument is RUNS."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("runs", type=parse_positive_integer, nargs="?", default=3, help="default 3")
    return int(parser.parse_args().runs)


def install_libfabric_runtime() -> Path:
    """Return the library directory with libfabric 2.6 and UCX."""
    return install_mpi("openmpi5").prefix / "lib"


def build_mpi_program(mpi: Mpi, name: str, *other_sources: str) -> Path:
    sources = (SOURCE_DIRECTORY / source for source in (f"{name}.c", *other_sources))
    return mpi.compile_program(PROGRAM_DIRECTORY / f"{name}-{mpi.name}", *C_FLAGS, *sources)


def build_extra_program(name: str) -> Path:
    """Build one of the EXTRA_PROGRAMS of Makefile.include."""
    run_command(["make", "-s", "-C", BUILD, f"fabtests-ext/bench/{name}"])
    return PROGRAM_DIRECTORY / name


@contextmanager
def open_host(site: str, rail_count: int = 0) -> Iterator[Host]:
    """site is "native" for new namespaces, "guest", or "hosts" for the machine's own network."""
    if site == "native":
        with open_native_host() as host:
            yield host
    elif site == "guest":
        with closing(Guest()) as guest, guest.open_host(GuestOptions(rail_count)) as host:
            guest.is_reusable = False
            yield host
    else:
        with closing(Shell(["bash"])) as shell:
            host = Host(shell, is_guest=False)
            # mpiexec starts the remote rank in the current directory, so both hosts need it.
            host.run_script(quote_command(["cd", TOP]))
            try:
                yield host
            finally:
                shutil.rmtree(host.directory)


@dataclass(frozen=True)
class Output:
    stdout: str
    stderr: str


def run_program(host: Host, command: Command, environment: Environment | None = None) -> Output:
    """Run command to its end, or raise MeasurementError.

    This blocks in the host's shell, because the polling of Host.run() would preempt the two
    timed processes.
    """
    limit: Command = ["timeout", "-k", KILL_DELAY_SECONDS, PROGRAM_TIMEOUT_SECONDS]
    line = quote_command(make_env_command(environment or {}, [*limit, *command]))
    stdout, stderr = (f"{host.directory}/{name}" for name in ("stdout", "stderr"))
    redirections = f">{quote_command([stdout])} 2>{quote_command([stderr])}"
    status = int(host.run_script(f"{line} {redirections}; printf $?"))
    output = Output(host.read_file(stdout), host.read_file(stderr))
    if status:
        last_lines = (output.stdout + output.stderr).splitlines()[-ERROR_LINE_COUNT:]
        raise MeasurementError("\n".join([f"exit status {status} from {line}", *last_lines]))
    return output


def check_carried_bytes(output: Output, link: str, expected: int) -> None:
    """Without this check, a sample could be from another link or from the MPI's own transport."""
    carried = Counters(output.stderr).get_carried_bytes(link)
    if carried < expected:
        raise MeasurementError(f"{link} carried {carried} bytes, expected at least {expected}")


@dataclass
class Report:
    """Collects samples. One failed measurement does not prevent the others."""

    samples: list[Sample] = field(default_factory=list)
    failure_count: int = 0

    def add_samples(self, samples: Iterable[Sample]) -> None:
        self.samples += samples

    @contextmanager
    def count_failure(self, label: str) -> Iterator[None]:
        try:
            yield
        except (MeasurementError, CommandError, TimeoutError, ChildProcessError) as error:
            log(f"failed: {label}: {error}")
            self.failure_count += 1

    def print_table(self) -> int:
        """Return the driver's exit status."""
        if not self.samples:
            raise MeasurementError("nothing was measured")
        print(format_table(build_rows(self.samples)))
        return 1 if self.failure_count else 0
