"""Builds the MPI programs and the outside suites that the tests run."""

import re
from pathlib import Path

from harness.counters import Counters
from harness.mpi import C_FLAGS, build_checked_job, build_mpi_library, install_mpi
from harness.paths import BUILD, EXT
from harness.provision import call_shell_function, run_once

COLLECTIVE_SOURCES = EXT / "collective"
COLLECTIVE_BUILD = BUILD / "fabtests-ext/collective"


def build_job(mpi_name: str) -> Path:
    return build_checked_job(install_mpi(mpi_name))


def build_library(mpi_name: str) -> Path:
    return build_mpi_library(install_mpi(mpi_name))


@run_once
def build_collective_program(mpi_name: str, name: str) -> Path:
    """name is "checked" or "lifecycle", which need libibres-mpi preloaded, or "linked"."""
    mpi = install_mpi(mpi_name)
    library = build_library(mpi_name)
    source = "lifecycle-mpi.c" if name == "lifecycle" else "checked-mpi.c"
    arguments = [*C_FLAGS, "-O1", str(COLLECTIVE_SOURCES / source)]
    if name == "linked":
        # -rpath overrides the LD_RUN_PATH by which conda-forge's MPICH is found.
        run_path = f"{library.parent}:{mpi.prefix}/lib" if mpi_name == "mpich" else library.parent
        arguments += [str(library), f"-Wl,-rpath,{run_path}"]
    return mpi.compile_program(COLLECTIVE_BUILD / f"{name}-{mpi_name}", *arguments)


def assert_collective_counts(output: str, rank_count: int) -> None:
    """The collective programs print how many calls each rank should have run in ibres."""
    announcements = " ".join(re.findall(r"(?m)^expect (.*)", output))
    per_rank = dict(pair.split("=") for pair in announcements.split())
    assert per_rank
    counters = Counters(output)
    actual = {name: counters.get_sum("collectives", name) for name in per_rank}
    assert actual == {name: rank_count * int(count) for name, count in per_rank.items()}


@run_once
def build_fabtests(version: str) -> Path:
    """Return the directory that holds upstream's programs and runfabtests.sh."""
    return Path(call_shell_function("need_fabtests", version, library=EXT / "suites/build.sh"))
