"""Compiles with an MPI, and launches its jobs over a chosen libfabric provider."""

import re
from dataclasses import dataclass
from pathlib import Path

from harness.commands import Argument, Command, Environment, make_env_command, run_command
from harness.paths import BUILD, EXT, INSTALL
from harness.provision import has_conda, install_conda_environment, install_packages, run_once

# Debian's Open MPI runs on libfabric 1.17; the others are conda-forge's, on libfabric 2.6.
MPI_NAMES = ("openmpi4", "openmpi5", "mpich")
# MPICH 4.3, MVAPICH 4.1 and Intel MPI, which only the full tests install.
EXTRA_MPI_NAMES = ("mpich4", "mvapich", "intel")

C_FLAGS = ("-std=c23", "-g", "-pthread", "-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror")


@dataclass(frozen=True)
class Mpi:
    name: str
    prefix: Path

    @property
    def is_open_mpi(self) -> bool:
        """The others derive from MPICH."""
        return self.name.startswith("openmpi")

    def get_tool(self, tool: str) -> Path:
        """Return the path of mpicc, mpifort or mpiexec."""
        return self.prefix / "bin" / (f"{tool}.openmpi" if self.name == "openmpi4" else tool)

    def make_environment(self, provider: str = "default") -> dict[str, Argument]:
        """Return the variables for this MPI's tools.

        provider is the libfabric provider that must carry all traffic, or "default" to let the
        MPI choose. Unless it is forced, every MPI prefers transports of its own.
        """
        environment: dict[str, Argument]
        # conda-forge's wrappers would call its own compiler, which sets a run path.
        if not self.is_open_mpi:
            environment = {"MPICH_CC": "gcc", "MPICH_FC": "gfortran"}
            environment["LD_RUN_PATH"] = self.prefix / "lib"
        else:
            environment = {"OMPI_CC": "gcc", "OMPI_FC": "gfortran"}
            environment |= {"OMPI_ALLOW_RUN_AS_ROOT": 1, "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1}
        # Open MPI yields when idle once it knows that it is oversubscribed.
        if self.name == "openmpi4":
            environment["OMPI_MCA_rmaps_base_oversubscribe"] = 1
        elif self.name == "openmpi5":
            environment["PRTE_MCA_rmaps_default_mapping_policy"] = ":oversubscribe"
        if provider != "default":
            environment |= self._make_provider_environment(provider)
        return environment

    def _make_provider_environment(self, provider: str) -> dict[str, Argument]:
        if not self.is_open_mpi:
            selection = {"FI_PROVIDER": provider, "MPIR_CVAR_CH4_NETMOD": "ofi"}
            return {**selection, **self.make_no_shm_environment()}
        # libfabric 2's plain tcp refuses loopback for Open MPI's hints.
        if (self.name, provider) == ("openmpi5", "tcp"):
            provider = "tcp;ofi_rxm"
        return {
            "FI_PROVIDER": provider,
            "OMPI_MCA_pml": "cm",
            "OMPI_MCA_mtl": "ofi",
            "OMPI_MCA_btl": "self",
            "OMPI_MCA_opal_common_ofi_provider_include": provider,
        }

    def make_no_shm_environment(self) -> dict[str, Argument]:
        """Return the variables that send the messages within a host through libfabric too."""
        if self.is_open_mpi:
            return {}
        return {"I_MPI_FABRICS": "ofi"} if self.name == "intel" else {"MPIR_CVAR_NOLOCAL": 1}

    def make_activated_command(self, command: Command) -> list[Argument]:
        """Prefix command with Intel MPI's activation script, which overwrites FI_PROVIDER_PATH."""
        if self.name != "intel":
            return list(command)
        script = 'CONDA_PREFIX=$0; . "$0/etc/conda/activate.d/mpivars.activate.sh"; exec "$@"'
        return ["sh", "-c", script, self.prefix, *command]

    def make_launch_command(
        self,
        provider: str,
        rank_count: int,
        arguments: Command,
        environment: Environment | None = None,
    ) -> list[str]:
        """Return "env ... mpiexec -n rank_count arguments". environment overrides the MPI's."""
        return make_env_command(
            {**self.make_environment(provider), **(environment or {})},
            [self.get_tool("mpiexec"), "-n", rank_count, *arguments],
        )

    def compile_program(self, output: Path, *arguments: Argument, tool: str = "mpicc") -> Path:
        output.parent.mkdir(parents=True, exist_ok=True)
        command = [self.get_tool(tool), *arguments]
        if self.name == "intel":
            # Its package has no wrapper or headers, but it has MPICH's ABI.
            headers = install_mpi("mpich4").prefix / "include"
            command = ["gcc", f"-I{headers}", *arguments, self.prefix / "lib/libmpi.so"]
        run_command([*command, "-o", output], self.make_environment())
        return output


def is_mpi_available(name: str) -> bool:
    return name == "openmpi4" or has_conda()


@run_once
def install_mpi(name: str) -> Mpi:
    if name == "openmpi4":
        install_packages("openmpi-bin", "libopenmpi-dev")
        return Mpi(name, Path("/usr"))
    return Mpi(name, install_conda_environment("openmpi" if name == "openmpi5" else name))


@run_once
def build_mpi_library(mpi: Mpi) -> Path:
    """Build and install libibres-mpi.so for mpi, and return its path."""
    directory = INSTALL / "lib" / mpi.name
    variables = [f"MPICC={mpi.get_tool('mpicc')}", f"mpilibdir={directory}"]
    run_command(["make", "-s", "-C", BUILD, "install-mpi", *variables], mpi.make_environment())
    return directory / "libibres-mpi.so"


@run_once
def build_checked_job(mpi: Mpi) -> Path:
    """Build the MPI job that checks every byte that it receives."""
    output = BUILD / f"fabtests-ext/mpi/checked-job-{mpi.name}"
    return mpi.compile_program(output, *C_FLAGS, "-O2", EXT / "mpi/checked-job.c")


def parse_ring_bytes(output: str) -> int:
    """Return how many bytes the checked job reports having sent from each rank to the next."""
    match = re.search(r"(?m)^bytes sent round the ring: (\d+)", output)
    if not match:
        raise ValueError("the checked job did not print its final byte count")
    return int(match[1])
