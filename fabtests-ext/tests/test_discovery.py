"""ibres_topology reads what the real ibnetdiscover prints of a fat tree that ibsim simulates."""

from collections import defaultdict

import pytest

from harness.paths import INSTALL

pytestmark = [pytest.mark.native, pytest.mark.packages("ibsim-utils", "infiniband-diags")]

EXPECTED_LOCATIONS = """\
0.0.0.n0
0.0.0.n4
0.0.1.n1
0.0.1.n5
0.1.2.n2
0.1.2.n6
0.1.3.n3
0.1.3.n7
1.2.4.n8 (not in the file)
"""


def describe_fat_tree():
    """Two pods, each of two leaves under two spines. Host N is on leaf N mod 4."""
    ports = defaultdict(str)

    def connect(node, port, remote_node, remote_port):
        ports[node] += f'[{port}] "{remote_node}"[{remote_port}]\n'
        ports[remote_node] += f'[{remote_port}] "{node}"[{port}]\n'

    for index in range(8):
        connect(f"n{index} HCA-1", 1, f"leaf{index % 4}", 1 + index // 4)
    for index in range(4):
        for uplink in (0, 1):
            connect(f"leaf{index}", 5 + uplink, f"spine{index // 2 * 2 + uplink}", 1 + index % 2)
        connect(f"spine{index}", 5, f"core{index % 2}", 1 + index // 2)
    return "".join(
        f'{"Hca 1" if "HCA" in node else "Switch 8"} "{node}"\n{lines}\n'
        for node, lines in ports.items()
    )


@pytest.mark.parametrize("options", ["", "--grouping --full", "--ports"])
def test_topology_from_ibnetdiscover(host, options):
    host.write_file("network", describe_fat_tree())
    host.start(["ibsim", "-s", "-n", "network"])
    host.wait_until(lambda: "sim:ctl" in host.read_file("/proc/net/unix"), "ibsim's socket")
    host.run(["sh", "-c", f"ibsim-run ibnetdiscover {options} >topology"], timeout=60)
    names = [f"n{index}" for index in range(9)]
    assert host.run([INSTALL / "bin/ibres_topology", "topology", *names]) == EXPECTED_LOCATIONS
