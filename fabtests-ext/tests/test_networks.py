"""Two hosts with no setting, on networks where one IP address or the interface's MTU is wrong.

Each host is a network namespace. The test's own namespace is the switches and the router.
"""

import re
import time

import pytest

from tests.peers import MIB, Peers

pytestmark = pytest.mark.native


class Network:
    def __init__(self, host, names="ab"):
        self.host = host
        self.peers = Peers(host, "udp")
        self.pids = {}
        self.bridges = set()
        for name in names:
            script = f"hostname {name} && ip link set lo up && : >{name}.up && exec sleep infinity"
            self.pids[name] = host.start(["unshare", "--net", "--uts", "sh", "-c", script]).pid
        for name, side in (("a", self.peers.local), ("b", self.peers.remote)):
            side.prefix = ["nsenter", "--target", self.pids[name], "--net", "--uts"]
        host.wait_until(
            lambda: all(host.has_file(f"{name}.up") for name in names), "the namespaces"
        )

    def run(self, name, command):
        self.host.run_script(f"nsenter --target {self.pids[name]} --net --uts {command}")

    def connect(self, name, interface, bridge, *addresses, mtu=1500, port_mtu=None):
        """Give host name an interface on bridge, with no automatic IPv6 address."""
        port = f"{name}-{interface}"
        if bridge not in self.bridges:
            self.bridges.add(bridge)
            self.host.run_script(f"ip link add {bridge} up type bridge mcast_snooping 0")
        self.host.run_script(
            f"ip link add {port} up mtu {port_mtu or mtu} master {bridge} type veth"
            f" peer name {interface} mtu {mtu} netns {self.pids[name]}"
        )
        self.run(name, f"ip link set {interface} addrgenmode none")
        self.run(name, f"ip link set {interface} up")
        for address in addresses:
            self.run(name, f"ip address add {address} dev {interface} {'nodad' * (':' in address)}")
        script = f"nsenter --target {self.pids[name]} --net ip link show {interface} | grep -q"
        self.host.wait_until(
            lambda: self.host.test_condition(f"{script} 'state UP'"), f"a carrier on {port}"
        )

    def connect_both(self, interface, bridge, address_pattern, **options):
        self.connect("a", interface, bridge, address_pattern.format(1), **options)
        self.connect("b", interface, bridge, address_pattern.format(2), **options)

    def isolate(self, name, interface, address, gateway=None):
        """Add an interface that the other host cannot reach, optionally as the default route."""
        self.connect(name, interface, f"x{name}-{interface}", address)
        if gateway:
            self.run(name, f"ip route add default via {gateway}")

    def route(self, name, interface, subnet, destination="default", **options):
        """Connect host name, as subnet.2, to the router."""
        bridge = f"r{name}-{interface}"
        self.connect(name, interface, bridge, f"{subnet}.2/24", **options)
        self.host.run_script(f"ip address add {subnet}.1/24 dev {bridge}")
        self.host.write_file("/proc/sys/net/ipv4/ip_forward", "1")
        self.run(name, f"ip route add {destination} via {subnet}.1")

    def start_inject(self, sender_side, receiver_side):
        """Start a sender that injects its first message, and closes without waiting."""
        self.peers.create_sync_file("link-down")
        receiver = self.peers.start(receiver_side, "receive", 0)
        return receiver, self.peers.start(sender_side, "inject", 0, "close")


@pytest.fixture
def network(host):
    created = Network(host)
    yield created
    print(created.peers.read_log())


def add_docker_bridges(network):
    for name in "ab":
        network.isolate(name, "docker0", "172.17.0.1/16")
    network.connect_both("eth0", "lan", "10.0.0.{}/24")


def add_unrecognized_bridges(network):
    for name in "ab":
        network.isolate(name, "pods", "172.17.0.1/16")
    network.connect_both("eth0", "lan", "10.0.0.{}/24")


def add_public_default_routes(network):
    network.isolate("a", "public", "192.0.2.2/24", gateway="192.0.2.1")
    network.isolate("b", "public", "198.51.100.2/24", gateway="198.51.100.1")
    network.connect_both("eth0", "lan", "10.0.0.{}/24")


def add_dual_stack_and_ipv6_only(network):
    network.connect("a", "eth0", "lan", "10.0.0.1/24", "2001:db8:1:2:3:4:5:1/64")
    network.connect("b", "eth0", "lan", "2001:db8:1:2:3:4:5:2/64")


def add_dual_stack_and_ipv4_only(network):
    network.isolate("a", "public", "fd01::1/64")
    network.connect_both("eth0", "lan", "10.0.0.{}/24")


def add_link_local_only(network):
    network.isolate("a", "eth1", "fe80::a:b:c:3/64")
    network.isolate("b", "eth1", "fe80::a:b:c:4/64")
    network.connect_both("eth0", "lan", "fe80::a:b:c:{}/64")


def add_disconnected_subnet(network):
    """The first addresses look as if they were on one link, but are not."""
    network.isolate("a", "eth1", "192.168.0.1/24")
    network.isolate("b", "eth1", "192.168.0.2/24")
    network.connect_both("eth0", "lan", "10.0.0.{}/24")


def add_routed_private_networks(network):
    network.isolate("a", "public", "192.0.2.2/24", gateway="192.0.2.1")
    network.isolate("b", "public", "198.51.100.2/24", gateway="198.51.100.1")
    network.route("a", "eth0", "10.0.1", "10.0.0.0/8")
    network.route("b", "eth0", "10.0.2", "10.0.0.0/8")


def add_secondary_public_addresses(network):
    """The public interfaces have more addresses than an endpoint can advertise."""
    add_public_default_routes(network)
    for name, subnet in (("a", "192.0.2"), ("b", "198.51.100")):
        for index in range(3, 7):
            network.run(name, f"ip address add {subnet}.{index}/24 dev public")


def add_bmc_interfaces(network):
    """After the public IPv6 address, one more IPv4 address can be advertised."""
    for name in "ab":
        network.isolate(name, "bmc", "169.254.3.1/24")
    add_public_default_routes(network)
    for name in "ab":
        network.run(name, f"ip address add 2001:db8:{name}:1:2:3:4:5/64 dev public nodad")


def add_equal_host_names(network):
    network.run("b", "hostname a")
    add_unrecognized_bridges(network)


def add_unrelated_interfaces(network, address_pattern):
    """Each host gets more addresses than it can advertise, on links that lead nowhere."""
    for host_index, name in enumerate("ab"):
        commands = []
        for index in range(8):
            address = address_pattern.format(20 + 10 * host_index + index)
            commands += [
                f"link add x{index} type veth peer name y{index}",
                *(f"link set {end}{index} addrgenmode none" for end in "xy"),
                *(f"link set {end}{index} up" for end in "xy"),
                f"address add {address} dev x{index} {'nodad' * (':' in address)}",
            ]
        network.host.write_file("commands", "\n".join(commands) + "\n")
        network.run(name, "ip -batch commands")


UNRELATED_IPV4 = "{0}.{0}.{0}.{0}/24"
UNRELATED_IPV6 = "fd{0}:{0}:{0}:{0}:{0}:{0}:{0}:{0}/64"


def add_unlisted_ipv4(network):
    add_unrelated_interfaces(network, UNRELATED_IPV4)
    network.connect("a", "eth0", "lan", "10.1.1.1/16")
    network.connect("b", "eth0", "lan", "10.1.1.2/24")


def add_unlisted_ipv6(network):
    add_unrelated_interfaces(network, UNRELATED_IPV6)
    network.connect_both("eth0", "lan", "2001:db8:1:2:3:4:5:{}/64")


def add_unlisted_link_local(network):
    add_unrelated_interfaces(network, "fe80::{0}:{0}:{0}:{0}/64")
    network.connect_both("eth0", "lan", "fe80::a:b:c:{}/64")


def add_ipv6_only_and_unlisted(network):
    add_unrelated_interfaces(network, UNRELATED_IPV4)
    network.run("b", "ip -4 address flush scope global")
    network.connect_both("eth0", "lan", "2001:db8:1:2:3:4:5:{}/64")


def add_routed_last_interface(network):
    add_unrelated_interfaces(network, UNRELATED_IPV4)
    add_routed_private_networks(network)


def add_routed_loopback_addresses(network):
    """As on hosts that run BGP over unnumbered links."""
    add_unrelated_interfaces(network, UNRELATED_IPV4)
    for index, name in enumerate("ab", 1):
        network.route(name, "eth0", f"169.254.{index}", "10.9.0.0/16")
        network.run(name, f"ip address add 10.9.0.{index}/32 dev lo")
        network.run(name, f"ip route change 10.9.0.0/16 via 169.254.{index}.1 src 10.9.0.{index}")
        network.host.run_script(f"ip route add 10.9.0.{index} via 169.254.{index}.2")


layouts = pytest.mark.parametrize(
    "add_layout",
    [
        add_docker_bridges,
        add_unrecognized_bridges,
        add_public_default_routes,
        add_dual_stack_and_ipv6_only,
        add_dual_stack_and_ipv4_only,
        add_link_local_only,
        add_disconnected_subnet,
        add_routed_private_networks,
        add_secondary_public_addresses,
        add_bmc_interfaces,
        add_equal_host_names,
        add_unlisted_ipv4,
        pytest.param(add_unlisted_ipv6, marks=pytest.mark.full),
        add_unlisted_link_local,
        pytest.param(add_ipv6_only_and_unlisted, marks=pytest.mark.full),
        add_routed_last_interface,
        pytest.param(add_routed_loopback_addresses, marks=pytest.mark.full),
    ],
    ids=lambda function: function.__name__.removeprefix("add_"),
)


@layouts
def test_both_hosts_send(network, add_layout):
    add_layout(network)
    network.peers.exchange(50, MIB)


@layouts
def test_one_host_sends_and_closes(network, add_layout):
    add_layout(network)
    peers = network.peers
    peers.finish(*network.start_inject(peers.remote, peers.local))


def test_reply_goes_through_nat(network):
    """Host a is a container whose address is not routable."""
    network.route("a", "eth0", "172.17.0")
    network.route("b", "eth0", "10.0.2", "10.0.0.0/8")
    network.host.load_firewall_rules(
        "add table ip nat\n"
        "add chain ip nat out { type nat hook postrouting priority 100; }\n"
        "add rule ip nat out ip saddr 172.17.0.0/24 masquerade"
    )
    network.peers.exchange(50, MIB)


@pytest.mark.parametrize("address_pattern", ["10.0.0.{}/24", "fd00::{}/64"], ids=["ipv4", "ipv6"])
def test_switch_drops_jumbo_frames(network, address_pattern):
    network.connect_both("eth0", "lan", address_pattern, mtu=9000, port_mtu=1500)
    network.peers.exchange(50, MIB)
    payload_length = 1452 if ":" in address_pattern else 1472
    assert f"so using {payload_length};" in network.peers.read_log()


@pytest.mark.parametrize("is_icmp_dropped", [False, True], ids=["icmp", "no_icmp"])
def test_route_has_a_tunnels_mtu(network, is_icmp_dropped):
    for name, subnet, other_subnet in (("a", "10.0.1", "10.0.2"), ("b", "10.0.2", "10.0.1")):
        network.route(name, "eth0", subnet, f"{other_subnet}.0/24")
        network.host.run_script(f"ip link set r{name}-eth0 mtu 1420")
    if is_icmp_dropped:
        network.host.load_firewall_rules(
            "add table ip faults\n"
            "add chain ip faults out { type filter hook output priority 0; }\n"
            "add rule ip faults out ip protocol icmp drop"
        )
    network.peers.exchange(50, MIB)


def check_traffic_moves_from_lan0(network):
    peers = network.peers
    receiver = peers.start(peers.remote, "receive", 3)
    sender = peers.start(peers.local, "inject", 3, "close")
    peers.wait_for_sync_file("ready")
    network.host.run_script("ip link set lan0 down")
    peers.create_sync_file("link-down")
    peers.finish(receiver, sender)
    assert peers.read_counters().get_sum("endpoint", "resends") > 0


def test_traffic_moves_to_a_second_network(network):
    network.connect_both("eth0", "lan0", "10.0.0.{}/24")
    network.connect_both("eth1", "lan1", "10.0.1.{}/24")
    check_traffic_moves_from_lan0(network)


@pytest.mark.full
def test_traffic_moves_to_an_unlisted_network(network):
    network.connect_both("eth0", "lan0", "10.0.0.{}/24")
    add_unrelated_interfaces(network, UNRELATED_IPV4)
    network.connect_both("eth1", "lan1", "fe80::a:b:c:{}/64")
    check_traffic_moves_from_lan0(network)


def test_unreachable_peer_fails_within_seconds(network):
    for name, address in (("a", "10.0.1.1/24"), ("b", "10.0.2.1/24")):
        network.isolate(name, "docker0", "172.17.0.1/16")
        network.isolate(name, "eth0", address)
    peers = network.peers
    peers.host.environment["FI_IBRES_PEER_TIMEOUT"] = 100
    start = time.monotonic()
    peers.start(peers.remote, "echo", "b")
    assert peers.start(peers.local, "exchange", "a", "b", 1, 8).wait() != 0
    assert time.monotonic() - start < 50
    assert re.search(
        r"is unreachable; tried UDP port \d+ at 10.0.2.1 \(Network is unreachable\),"
        r" 172.17.0.1 \(Connection refused\); .*FI_IBRES_IFACE",
        peers.read_log(),
    )


def test_long_address_list_is_cut_between_addresses(network):
    network.isolate("a", "eth0", "10.0.0.1/24")
    for index in range(1, 6):
        network.isolate("b", f"eth{index}", f"192.168.{index}.100/24")
    peers = network.peers
    peers.start(peers.remote, "echo", "b")
    assert peers.start(peers.local, "exchange", "a", "b", 1, 8).wait() != 0
    assert "192.168.4.100 (Network is unreachable) and 1 more; " in peers.read_log()


def test_silent_peer_is_reported_and_waited_for(network):
    network.connect_both("eth0", "lan", "10.0.0.{}/24")
    firewall = "add table ip faults; add chain ip faults in { type filter hook input priority 0;"
    network.run("b", f"nft '{firewall} policy drop; }}'")
    peers = network.peers
    processes = network.start_inject(peers.local, peers.remote)
    network.host.wait_until(lambda: "10.0.0.2 (no response)" in peers.read_log(), "the message")
    network.run("b", "nft flush ruleset")
    peers.finish(*processes)


def test_iface_setting_restricts_the_socket(network):
    network.connect_both("eth0", "lan0", "10.0.0.{}/24")
    network.connect_both("eth1", "lan1", "10.0.1.{}/24")
    peers = network.peers
    peers.start(peers.remote, "echo", "b", FI_IBRES_IFACE="eth1")
    script = f"nsenter --target {network.pids['b']} --net ss -Huan"
    network.host.wait_until(lambda: "10.0.1.2:" in network.host.run_script(script), "the socket")


def test_iface_setting_accepts_a_link_local_interface(network):
    for name, address in (("a", "fe80::1/64"), ("b", "fe80::2/64")):
        network.connect(name, "eth0", "lan", address)
        network.isolate(name, "eth1", address)
    network.host.environment["FI_IBRES_IFACE"] = "eth0"
    network.peers.exchange(50, MIB)
