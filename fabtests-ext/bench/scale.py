"""Measures time and memory at scale on this machine: the insertion of a million addresses,
the message rate of two threads, and all-to-alls among 64 and 128 ranks of Open MPI 4.1.
"""

from pathlib import Path

from bench.driver import (
    PROGRAM_DIRECTORY,
    Report,
    build_mpi_program,
    check_carried_bytes,
    open_host,
    parse_run_count,
    run_program,
)
from bench.samples import Sample, parse_results
from harness.host import Host
from harness.mpi import install_mpi
from harness.provision import build_provider

BLOCK_SIZE = 1000  # As in alltoall.c.

# The provider and link of each name in the table.
TRANSPORTS = {"ibres": ("ibres", "shm"), "ibres-udp": ("ibres", "udp"), "tcp": ("tcp", "udp")}


def measure_process(host: Host, program_name: str) -> list[Sample]:
    output = run_program(host, [PROGRAM_DIRECTORY / program_name], {"FI_PROVIDER": "ibres"})
    return [result.to_sample("fabric", "any", "ibres") for result in parse_results(output.stdout)]


def measure_all_to_all(host: Host, program: Path, name: str, rank_count: int) -> list[Sample]:
    provider, link = TRANSPORTS[name]
    command = install_mpi("openmpi4").make_launch_command(provider, rank_count, [program])
    output = run_program(host, command, {"FI_IBRES_LINKS": link, "FI_IBRES_STATS": 1})
    if provider == "ibres":
        check_carried_bytes(output, link, rank_count * (rank_count - 1) * BLOCK_SIZE)
    return [result.to_sample("openmpi4", "host", name) for result in parse_results(output.stdout)]


def main() -> int:
    run_count = parse_run_count(__doc__)
    build_provider()
    program = build_mpi_program(install_mpi("openmpi4"), "alltoall")
    report = Report()
    with open_host("native") as host:
        for _ in range(run_count):
            report.add_samples(measure_process(host, "addresses"))
            report.add_samples(measure_process(host, "threads"))
            for name in TRANSPORTS:
                report.add_samples(measure_all_to_all(host, program, name, 64))
        report.add_samples(measure_all_to_all(host, program, "ibres", 128))
    return report.print_table()
