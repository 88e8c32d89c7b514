"""Builds MPICH's test suite, and reads its lists of tests."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from harness.commands import run_command
from harness.mpi import install_mpi
from harness.paths import EXT
from harness.provision import call_shell_function, run_once

PARTS = ("pt2pt", "coll", "comm", "datatype", "threads/pt2pt", "rma")
LISTS = EXT / "suites"


@dataclass(frozen=True)
class Case:
    """A line of the suite's lists: PART/PROGRAM RANKS [KEY=VALUE]..."""

    line: str

    @property
    def program(self) -> str:
        return self.line.split()[0]

    @property
    def rank_count(self) -> int:
        return int(self.line.split()[1])

    def get_options(self, key: str) -> list[str]:
        return re.findall(rf" {key}=(\S*)", self.line)

    def matches(self, pattern: str) -> bool:
        """Whether pattern matches whole words at the start of the line."""
        return re.match(f"({pattern})( |$)", self.line) is not None


@run_once
def configure_suite(mpi_name: str) -> Path:
    mpi = install_mpi(mpi_name)
    directory = call_shell_function(
        "need_mpich_suite",
        mpi_name,
        mpi.get_tool("mpicc"),
        mpi.get_tool("mpiexec"),
        library=LISTS / "build.sh",
        environment=mpi.make_environment(),
    )
    return Path(directory)


@run_once
def build_program(mpi_name: str, program: str) -> Path:
    suite = configure_suite(mpi_name)
    part, name = os.path.split(program)
    command = ["flock", "make.lock", "make", "-s", "-C", part, name]
    run_command(command, install_mpi(mpi_name).make_environment(), suite)
    return suite / program


def read_lines(path: Path) -> list[str]:
    """Return the nonempty lines, without comments and with single spaces."""
    lines = (" ".join(line.partition("#")[0].split()) for line in path.read_text().splitlines())
    return [line for line in lines if line]


def list_cases(mpi_name: str, list_name: str | None = None) -> list[Case]:
    """Return every case, or those that suites/mpich.LIST_NAME selects."""
    suite = configure_suite(mpi_name)
    cases = [
        Case(f"{part}/{line}")
        for part in PARTS
        for path in (suite / part / "testlist", suite / part / "testlist.dtp")
        if path.exists()
        for line in read_lines(path)
    ]
    if list_name:
        pattern = "|".join(read_lines(LISTS / f"mpich.{list_name}"))
        cases = [case for case in cases if case.matches(pattern)]
    assert cases
    return cases


@run_once
def read_exceptions(mpi_name: str) -> list[tuple[str, str]]:
    """Return a pattern of cases and a cause, for each failure that is known of this MPI."""
    text = (LISTS / "mpich.exceptions").read_text()
    return [
        ("|".join(patterns.strip().split("\n\t")), cause)
        for names, cause, patterns in re.findall(r"(?m)^([^#\s]+): (.*)\n((?:\t.*\n)+)", text)
        if re.fullmatch(names, mpi_name)
    ]


def find_exception(mpi_name: str, case: Case) -> str | None:
    causes = (cause for pattern, cause in read_exceptions(mpi_name) if case.matches(pattern))
    return next(causes, None)
