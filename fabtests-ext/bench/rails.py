"""Measures failover, throughput under packet loss and striping, under Open MPI 4.1 on two
Soft-RoCE rails in the guest. Prints the medians of the runs; the baselines run once.
"""

from collections.abc import Iterator
from statistics import fmean

from bench.driver import (
    Report,
    check_carried_bytes,
    install_libfabric_runtime,
    log,
    open_host,
    parse_run_count,
    run_program,
)
from bench.measurement import Measurement, build_instruction_program, build_timing_program
from bench.samples import Sample, parse_results
from bench.transports import Transport
from harness.host import Host
from harness.mpi import build_checked_job, install_mpi
from harness.provision import build_provider
from harness.rails import RailJob, cut_rail, make_rail_launch_command, restore_rail, shape_rail

RAILS = (0, 1)
MPI_NAME = "openmpi4"
JOB_MAX_MESSAGE_BYTES = 1 << 20
STRIPED_MESSAGE_BYTES = 256 << 10
WINDOW_MESSAGE_COUNT = 64  # PAIR_WINDOW

# Debian's UCX aborts on these rails, even without loss.
BASELINES = ("rxm", "rxd")
BASELINE_ENVIRONMENT = {"FI_UNIVERSE_SIZE": 32, "FI_VERBS_GID_IDX": 1}


def make_sample(name: str, cell: str, unit: str, value: float) -> Sample:
    return Sample(MPI_NAME, "verbs", name, cell, unit, value)


def start_job(host: Host, name: str) -> RailJob:
    """Start the checked job, which prints "round SECONDS" until it is stopped."""
    host.run_script("rm -f stop")
    command = [str(build_checked_job(install_mpi(MPI_NAME))), str(JOB_MAX_MESSAGE_BYTES), "stop"]
    if name == "ibres":
        return RailJob(host, make_rail_launch_command(command))
    launch_command = make_rail_launch_command(command, f"verbs;ofi_{name}")
    return RailJob(host, launch_command, BASELINE_ENVIRONMENT)


def read_round_times(job: RailJob, start_index: int, end_index: int) -> list[float]:
    """Wait for end_index rounds, and return the seconds of every round from start_index on."""
    job.wait_until(lambda: job.count_rounds() >= end_index, f"round {end_index}")
    lines = job.process.read_log().splitlines()
    return [float(line.split()[1]) for line in lines if line.startswith("round")][start_index:]


def measure_round_time(job: RailJob, round_count: int) -> float:
    """Return the mean of round_count rounds, starting with the one in progress."""
    start_index = job.count_rounds()
    return fmean(read_round_times(job, start_index, start_index + round_count + 1)[:round_count])


def measure_failover(job: RailJob) -> Sample:
    """The stall is the time that a rail failure adds to the round that it interrupts."""
    usual_time = measure_round_time(job, 8)
    start_index = job.count_rounds()
    cut_rail(job.host, 0)
    longest_time = max(read_round_times(job, start_index, start_index + 4))
    restore_rail(job.host, 0)
    return make_sample("ibres", "stall", "ms", (longest_time - usual_time) * 1000)


def measure_loss(job: RailJob, name: str, round_count: int) -> Iterator[Sample]:
    round_times = []
    for percent in (0, 1):
        for rail in RAILS:
            shape_rail(job.host, rail, f"netem limit 10000 loss {percent}%")
        measure_round_time(job, round_count // 5)  # Warm-up.
        round_times.append(measure_round_time(job, round_count))
    for rail in RAILS:
        restore_rail(job.host, rail)
    yield make_sample(name, "1%-loss", "rounds/s", 1 / round_times[1])
    yield make_sample(name, "1%-loss:relative", "times", round_times[0] / round_times[1])


def measure_resilience(host: Host) -> Iterator[Sample]:
    for rail in RAILS:
        restore_rail(host, rail)
    job = start_job(host, "ibres")
    for rail in RAILS:
        job.wait_for_traffic(rail)
    yield measure_failover(job)
    for rail in RAILS:
        job.wait_for_traffic(rail)
    yield from measure_loss(job, "ibres", 20)
    job.stop()


def measure_bandwidth(host: Host, *rail_rates: str, has_warm_up: bool = True) -> float:
    """Return MB/s over one rail for each of rail_rates. The warm-up opens the connections."""
    for rail, rate in enumerate(rail_rates):
        shape_rail(host, rail, f"tbf rate {rate} burst 16kb limit 16mb")
    local, remote = (",".join(f"rxe{i}{end}" for i in range(len(rail_rates))) for end in "ab")
    patterns = ("latency", "reused") if has_warm_up else ("reused",)
    cells = (f"{pattern}:{STRIPED_MESSAGE_BYTES}" for pattern in patterns)
    command = make_rail_launch_command(
        [build_timing_program(MPI_NAME), 1, *cells], local_devices=local, remote_devices=remote
    )
    output = run_program(host, command, {"FI_IBRES_LINKS": "verbs,udp", "FI_IBRES_STATS": 1})
    check_carried_bytes(output, "verbs", WINDOW_MESSAGE_COUNT * STRIPED_MESSAGE_BYTES)
    return parse_results(output.stdout)[-1].value


def measure_striping(host: Host) -> Iterator[Sample]:
    one_rail = measure_bandwidth(host, "60mbit")
    two_rails = {
        "rails:1-to-1:cold": measure_bandwidth(host, "60mbit", "60mbit", has_warm_up=False),
        "rails:1-to-1": measure_bandwidth(host, "60mbit", "60mbit"),
        "rails:10-to-1": measure_bandwidth(host, "6mbit", "60mbit"),
    }
    for cell, bandwidth in two_rails.items():
        yield make_sample("one-rail", cell, "MB/s", one_rail)
        yield make_sample("ibres", cell, "MB/s", bandwidth)


def count_instructions(host: Host) -> Iterator[Sample]:
    for name, devices in (("one-rail", "rxe0a"), ("ibres", "rxe0a,rxe1a")):
        transport = Transport("verbs", name, ("fabric",), "ibres", {"FI_IBRES_DEVICES": devices})
        yield from Measurement(host, transport).count_instructions()


def main() -> int:
    run_count = parse_run_count(__doc__)
    build_provider()
    install_libfabric_runtime()
    build_instruction_program("ibres")
    build_timing_program(MPI_NAME)
    build_checked_job(install_mpi(MPI_NAME))

    report = Report()
    with report.count_failure("ibres"), open_host("guest", len(RAILS)) as host:
        report.add_samples(count_instructions(host))
        for run in range(run_count):
            log(f"run {run + 1} of {run_count}")
            report.add_samples(measure_resilience(host))
            report.add_samples(measure_striping(host))
    # A baseline's job may never exit after packet loss, so each has its own guest.
    for name in BASELINES:
        with report.count_failure(name), open_host("guest", len(RAILS)) as host:
            report.add_samples(measure_loss(start_job(host, name), name, 5))
    return report.print_table()
