"""The body of scripts/demo: a checked MPI job over each link, and the bytes that each carried."""

import argparse
import sys
import textwrap

from harness.commands import LINKS, CommandError, make_env_command, make_link_command, run_command
from harness.counters import Counters, remove_counter_lines
from harness.mpi import build_checked_job, install_mpi, parse_ring_bytes
from harness.provision import build_provider

RANK_COUNT = 4
LARGEST_MESSAGE_BYTES = 16 << 20


def print_links(counters: Counters) -> None:
    row = "  {:<6} {:>18} {:>34}"
    print(row.format("link", "bytes in packets", "bytes by RDMA or cross-memory copy"))
    for link in LINKS:
        print(row.format(link, counters.get_sum(link, "tx_bytes"), counters.get_direct_bytes(link)))


def run_demo(links: list[str]) -> None:
    print("Installing the build tools and building ibres")
    build_provider()
    print("Installing Open MPI and compiling the job")
    mpi = install_mpi("openmpi4")
    job = build_checked_job(mpi)
    launch = mpi.make_launch_command("ibres", RANK_COUNT, [job, LARGEST_MESSAGE_BYTES])
    command = make_env_command({"FI_IBRES_STATS": 1}, ["sh", "-c", '"$@" 2>&1', "sh", *launch])
    for link in links:
        print()
        if link == "verbs":
            print("Installing and booting an emulated machine with Soft-RoCE")
        print(f"Open MPI with FI_PROVIDER=ibres FI_IBRES_LINKS={link}")
        output = run_command(make_link_command(link, command))
        print(textwrap.indent(remove_counter_lines(output), "  "), end="")
        counters = Counters(output)
        print_links(counters)
        if counters.get_carried_bytes(link) < parse_ring_bytes(output):
            sys.exit(f"demo: {link} carried fewer bytes than the job sent")


def main() -> None:
    parser = argparse.ArgumentParser(prog="demo", description="Run a checked MPI job over ibres.")
    parser.add_argument("links", nargs="*", metavar="LINK", help="shm, udp or verbs; default all")
    links = parser.parse_args().links or list(LINKS)
    if unknown := set(links) - set(LINKS):
        parser.error(f"a link is shm, udp or verbs, not {unknown.pop()!r}")
    try:
        run_demo(links)
    except CommandError as error:
        sys.exit(f"demo: {error}")


if __name__ == "__main__":
    main()
