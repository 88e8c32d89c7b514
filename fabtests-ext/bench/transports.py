"""The transports that "run" compares. ibres is compared with the others on its link."""

from collections.abc import Mapping
from dataclasses import dataclass, field

MPI_LAYERS = ("openmpi5", "mpich")
LAYERS = ("fabric", *MPI_LAYERS)


@dataclass(frozen=True)
class Transport:
    link: str
    name: str
    layers: tuple[str, ...]
    provider: str | None = None  # None: the transport does not use libfabric.
    environment: Mapping[str, str] = field(default_factory=dict)

    def is_countable(self) -> bool:
        """Tell whether instructions.c has an implementation of endpoint.h for it."""
        if self.provider is None:
            return self.link == "verbs"
        return "fabric" in self.layers


# With its default memory monitor, rxm delivers stale data under MPICH.
RXM_ENVIRONMENT = {"FI_UNIVERSE_SIZE": "32", "FI_MR_CACHE_MONITOR": "userfaultfd"}


def make_ucx_verbs_transport(name: str, ucx_transports: str) -> Transport:
    environment = {"UCX_IB_GID_INDEX": "1", "UCX_TLS": ucx_transports}
    # Not under MPICH, which can hang in MPI_Finalize over UCX on Soft-RoCE.
    return Transport("verbs", name, ("openmpi5",), None, environment)


# ibres-coll has libibres-mpi preloaded. raw is raw_latency.c or endpoint_verbs.c.
TRANSPORTS = (
    Transport("shm", "ibres", LAYERS, "ibres"),
    Transport("shm", "ibres-coll", MPI_LAYERS, "ibres"),
    # Open MPI refuses this provider, because it cannot reach other hosts.
    Transport("shm", "shm", ("fabric", "mpich"), "shm"),
    Transport("shm", "ucx", MPI_LAYERS, None, {"UCX_TLS": "sm,self"}),
    Transport(
        "shm", "btl-sm", ("openmpi5",), None, {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "sm,self"}
    ),
    Transport("shm", "ch4-shm", ("mpich",), None, {"MPIR_CVAR_NOLOCAL": "0"}),
    Transport("shm", "raw", ("fabric",)),
    Transport("udp", "ibres", LAYERS, "ibres"),
    Transport("udp", "ibres-coll", MPI_LAYERS, "ibres"),
    Transport("udp", "tcp", LAYERS, "tcp"),
    Transport("udp", "rxd", LAYERS, "udp;ofi_rxd"),
    Transport("udp", "raw", ("fabric",)),
    Transport("verbs", "ibres", LAYERS, "ibres"),
    Transport("verbs", "ibres-coll", MPI_LAYERS, "ibres"),
    Transport("verbs", "ibres-ud", LAYERS, "ibres", {"FI_IBRES_MAX_RC": "0"}),
    Transport("verbs", "rxm", LAYERS, "verbs;ofi_rxm", RXM_ENVIRONMENT),
    Transport("verbs", "rxd", LAYERS, "verbs;ofi_rxd", {"FI_VERBS_GID_IDX": "1"}),
    make_ucx_verbs_transport("ucx-rc", "rc_verbs,ud_verbs,self"),
    make_ucx_verbs_transport("ucx-ud", "ud_verbs,self"),
    Transport("verbs", "raw", ("fabric",)),
)

NAMES = tuple(dict.fromkeys(transport.name for transport in TRANSPORTS))

# Layers and names that cannot run the RMA family.
BROKEN_RMA = {
    ("openmpi5", "rxm"): "it crashes",
    ("openmpi5", "tcp"): "it crashes",
    ("openmpi5", "rxd"): "it hangs in a long swap",
    ("mpich", "shm"): "it hangs in a long swap",
}
