# shellcheck shell=bash
# Sourced after common.sh: MPIs and a libfabric newer than Debian's, from
# conda-forge.

# shellcheck source=scripts/cache.sh
. "$(dirname "${BASH_SOURCE[0]}")/cache.sh"

# Why a test that needs one of these environments did not run.
# shellcheck disable=SC2034
conda_missing='needs micromamba on PATH; see "Installation" in the Mamba manual'

have_conda() {
	command -v micromamba >/dev/null
}

# need_conda_env mpich|openmpi|mpich4|mvapich|intel|mpi4py|lmod|ruff
# Prints the directory of an environment, creating it on first use. Intel MPI has
# its own libfabric, and the other MPIs come with the libfabric 2.6 runtime and UCX.
need_conda_env() {
	local name=$1 root=$IBRES_CACHE/conda packages
	case $name in
	mpich | openmpi) packages=("$name=5" libfabric=2.6 ucx) ;;
	mpich4) packages=(mpich=4.3 libfabric=2.6 ucx) ;;
	# Later builds contain a private libfabric for Slingshot.
	mvapich) packages=(mvapich=4.1=hec4dc10_0 libfabric=2.6 ucx) ;;
	intel) packages=(impi_rt=2021.17) ;;
	# The version of Debian 13's source package, which has the test suite.
	mpi4py) packages=(mpi4py=4.0.3 python=3.13 openmpi=5 libfabric=2.6 ucx) ;;
	# Debian's package conflicts with environment-modules.
	lmod) packages=(lmod=8) ;;
	ruff) packages=(ruff=0.16) ;;
	*) die "no conda environment is called '$name'" ;;
	esac
	build_once "$root/$name" micromamba create --yes --root-prefix "$root" \
		--prefix "$root/$name" --override-channels --channel conda-forge "${packages[@]}"
	echo "$root/$name"
}
