"""Simulates scatter, gather and all-to-all on a tapered fat tree, and times all-to-all's
packing on this CPU. Prints a summary, and writes samples and collectives.svg to DIRECTORY.
"""

import argparse
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import product
from pathlib import Path

from bench.collective_results import (
    BACKGROUNDS,
    PLACEMENTS,
    ROOTED_COLLECTIVES,
    TOPOLOGY_ALGORITHMS,
    Case,
    draw_rooted,
    format_summary,
)
from bench.driver import C_FLAGS, PROGRAM_DIRECTORY, SOURCE_DIRECTORY, log
from harness.commands import Argument, run_command
from harness.paths import BUILD, TOP
from harness.provision import build_provider, install_packages

RANK_COUNTS = (1024, 2048, 4096, 8192, 16384)
RANKS_PER_HOST = 16
BLOCK_SIZES = (8, 128, 2048, 32768, 1048576)
SIMULATOR = PROGRAM_DIRECTORY / "simulated"

# Above this size of the root's buffer, forced algorithms take minutes to simulate, and the
# MPIs' algorithms allocate several times that size in real memory.
MAX_COMPARED_ROOT_BYTES = 64 << 20

# The costs of ibres_default_model. Up to the eager limit of verbs in base/tuning.c, the sender
# copies a message, and the receiver's copy overlaps its arrival. A longer one has three times the
# latency.
EAGER_LIMIT = 32 << 10
SEND_OVERHEAD = f"0:1e-7:6.25e-11;{EAGER_LIMIT}:1e-7:0"
SIMGRID_OPTIONS = {
    "smpi/os": SEND_OVERHEAD,
    "smpi/ois": SEND_OVERHEAD,
    "smpi/or": "0:1e-7:0",
    "smpi/async-small-thresh": str(EAGER_LIMIT + 1),
    "smpi/send-is-detached-thresh": str(EAGER_LIMIT + 1),
    "smpi/lat-factor": f"0:1;{EAGER_LIMIT + 17}:3",
    "smpi/bw-factor": "0:1",
    "network/crosstraffic": "0",
    "network/TCP-gamma": "0",
    "network/weight-S": "0",
    "surf/precision": "1e-12",
    "smpi/privatization": "no",
    "smpi/simulate-computation": "no",
    "smpi/barrier": "ompi_tree",
    "contexts/stack-size": "128",
    "contexts/guard-size": "0",
}

# A trial as make_trials() formats it, its microseconds and the algorithm that ran.
RESULT_PATTERN = re.compile(r"(?m)^(\w+):(\w+)=(\S+):(\d+) (\S+) (\S+)$")


def make_trials(
    backgrounds: Iterable[str], collectives: Iterable[str], algorithms: Iterable[str], size: int
) -> list[str]:
    """Return arguments for simulated.c."""
    return [
        f"{background}:{collective}={algorithm}:{size}"
        for background, collective, algorithm in product(backgrounds, collectives, algorithms)
    ]


def place_ranks(rank_count: int, placement: str) -> list[int]:
    """Return the host index of each rank."""
    if placement == "cyclic":
        return [rank % (rank_count // RANKS_PER_HOST) for rank in range(rank_count)]
    hosts = [rank // RANKS_PER_HOST for rank in range(rank_count)]
    if placement == "random":
        random.Random(1).shuffle(hosts)
    return hosts


class Simulation:
    """Accumulates times, and appends each to the file "samples" in directory."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.times: dict[Case, dict[str, float]] = defaultdict(dict)
        (directory / "samples").write_text("")

    def run_trials(
        self,
        rank_count: int,
        placement: str,
        selector: str,
        trials: Iterable[str],
        options: Mapping[str, str] = SIMGRID_OPTIONS,
    ) -> None:
        """selector names the MPI whose algorithms SimGrid uses for the algorithm "mpi"."""
        log(f"{rank_count} ranks, {placement} placement, selector {selector}")
        hosts = place_ranks(rank_count, placement)
        (self.directory / "hosts").write_text("".join(f"n{host}\n" for host in hosts))
        command: list[Argument] = ["smpirun", "-np", rank_count, "-hostfile", "hosts"]
        command += ["-platform", SOURCE_DIRECTORY / "fat-tree.xml", "--log=root.thres:warning"]
        command += [f"--cfg={name}:{value}" for name, value in options.items()]
        command += [f"--cfg=smpi/coll-selector:{selector}", SIMULATOR, *trials]
        results = RESULT_PATTERN.findall(run_command(command, directory=self.directory))
        with (self.directory / "samples").open("a") as file:
            for background, collective, algorithm, size, time, selected in results:
                case = Case(rank_count, placement, background, collective, int(size))
                name = selector if algorithm == "mpi" else algorithm
                self.times[case][name] = float(time)
                print(*case, name, time, selected, file=file)

    def run_rooted(self, rank_count: int, placement: str) -> None:
        ibres_trials, mpi_trials = [], []
        for size in BLOCK_SIZES:
            algorithms = ("bound", "auto", "binomial")
            ibres_trials += make_trials(BACKGROUNDS, ROOTED_COLLECTIVES, algorithms, size)
            if size * rank_count <= MAX_COMPARED_ROOT_BYTES:
                ibres_trials += make_trials(
                    ["quiet"], ROOTED_COLLECTIVES, TOPOLOGY_ALGORITHMS, size
                )
                mpi_trials += make_trials(BACKGROUNDS, ROOTED_COLLECTIVES, ["mpi"], size)
        self.run_trials(rank_count, placement, "ompi", ibres_trials)
        self.run_trials(rank_count, placement, "ompi", mpi_trials)
        self.run_trials(rank_count, placement, "mpich", mpi_trials)
        if rank_count <= 1024:
            self.run_trials(rank_count, placement, "mvapich2", ["two-level", *mpi_trials])

    def run_all_to_all(self) -> None:
        trials = []
        for size in (8, 16):
            trials += make_trials(["quiet"], ["alltoall"], ["bruck-rotated:2", "auto"], size)
        # With 64,000 messages in flight, the solver must merge events that are close in time.
        self.run_trials(1024, "block", "ompi", trials, SIMGRID_OPTIONS | {"surf/precision": "5e-8"})


def build_simulator() -> None:
    build_provider()
    install_packages("libsimgrid-dev")
    sources = (SOURCE_DIRECTORY / name for name in ("simulated.c", "fat_tree.c"))
    # What smpicc adds. It always calls /usr/bin/cc, which may be too old for C23.
    smpi_flags = ("-shared", "-fPIC", "-I/usr/include/smpi", "-include", "smpi/smpi_helpers.h")
    libraries = (str(BUILD / ".libs/libibres-coll.a"), "-lsimgrid", "-lhwloc", "-latomic", "-lm")
    run_command(
        ["gcc", *C_FLAGS, *smpi_flags, f"-I{TOP}/util", *sources, *libraries, "-o", SIMULATOR]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, metavar="DIRECTORY")
    parser.add_argument(
        "rank_counts",
        type=int,
        nargs="*",
        default=[1024, 16384],
        metavar="RANKS",
        help=f"any of {RANK_COUNTS}; default 1024 and 16384",
    )
    options = parser.parse_args()
    if not options.directory.is_dir():
        parser.error(f"{options.directory} is not a directory")
    if not set(options.rank_counts) <= set(RANK_COUNTS):
        parser.error(f"RANKS must be among {RANK_COUNTS}")

    build_simulator()
    simulation = Simulation(options.directory)
    for rank_count, placement in product(options.rank_counts, PLACEMENTS):
        simulation.run_rooted(rank_count, placement)
    draw_rooted(simulation.times, options.rank_counts, options.directory / "collectives.svg")
    simulation.run_all_to_all()
    print(format_summary(simulation.times))
    print("Measured packing time of an all-to-all among 1024 ranks: bytes, algorithm, us")
    print(run_command([PROGRAM_DIRECTORY / "packing"]), end="")
