"""An ordinary user runs the checked job by srun, bound to cores, with little locked memory."""

import os

import pytest

from harness.counters import Counters
from harness.mpi import parse_ring_bytes
from harness.paths import INSTALL
from tests.peers import MIB
from tests.programs import build_job
from tests.tiers import make_link_params, prepare

SLURM_PACKAGES = ("slurmctld", "slurmd", "slurm-client", "slurm-wlm-basic-plugins")

pytestmark = [
    pytest.mark.full,
    pytest.mark.packages(*SLURM_PACKAGES),
    prepare(build_job, "openmpi4"),
]

MEMLOCK_KIB = 2048

# Nothing outside the test's namespaces can reach Slurm, so it needs no munge.
CONFIGURATION = """\
ClusterName=lab
SlurmctldHost={hostname}(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SlurmdParameters=config_overrides
CommunicationParameters=NoAddrCache
MessageTimeout=100
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/spool
SlurmctldPidFile={directory}/slurmctld.pid
SlurmdPidFile={directory}/slurmd.pid
NodeName={hostname} NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=ALL Default=YES
"""


def start_slurm(host):
    hostname = host.run_script("hostname -s").strip()
    host.write_file("slurm.conf", CONFIGURATION.format(hostname=hostname, directory=host.directory))
    # No control group is used, but slurmd would search for version 2's.
    host.write_file("cgroup.conf", "CgroupPlugin=cgroup/v1\n")
    host.run_script("mkdir state spool && export SLURM_CONF=$PWD/slurm.conf")
    for daemon in ("slurmctld", "slurmd"):
        host.start([daemon, "-D"], log="daemons")
    try:
        host.wait_until(lambda: host.run_script("sinfo -h -o %t || true") == "idle\n", "Slurm")
    finally:
        print(host.read_file("daemons"))


@pytest.mark.parametrize("link", make_link_params("shm", "udp", "verbs"))
def test_checked_job_under_slurm(link_host, link):
    host = link_host
    if host.is_guest:
        host.run_script("chmod a+rw /dev/infiniband/uverbs*")
    elif os.geteuid():
        pytest.skip("becoming another user needs root")
    else:
        # With no address but loopback's, Slurm's name lookups would fail.
        host.run_script("ip address add 10.0.0.1/32 dev lo")
    host.run(["cp", "-r", INSTALL, "install"])
    host.run(["cp", build_job("openmpi4"), "job"])
    host.run_script("chmod -R a+rX .")
    start_slurm(host)
    output = host.run(
        [
            *("prlimit", f"--memlock={MEMLOCK_KIB << 10}"),
            *("setpriv", "--reuid", 65534, "--regid", 65534, "--clear-groups"),
            *("install/bin/ibres_run", "srun", "--mpi=pmix", "-n", 2, "--cpu-bind=cores"),
            *("sh", "-c", 'echo "memlock $(ulimit -l), cores $(nproc)" && exec "$@"', "sh"),
            *("./job", 4 * MIB),
        ],
        {
            "FI_PROVIDER_PATH": f"{host.directory}/install/lib/libfabric",
            "HOME": "/tmp",
            "TMPDIR": "/tmp",
        },
    )
    assert output.splitlines().count(f"memlock {MEMLOCK_KIB}, cores 1") == 2
    assert Counters(output).get_carried_bytes(link) >= parse_ring_bytes(output)
