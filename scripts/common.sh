# shellcheck shell=bash
# Sourced by the project's scripts: where things are, and how to get them.

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# The build under test, and the downloads that every build shares.
build=${IBRES_BUILD:-$top/build/default}
cache=${IBRES_CACHE:-$top/build/cache}
export IBRES_BUILD=$build IBRES_CACHE=$cache
export FI_PROVIDER_PATH=$build/install/lib/libfabric

# An ordinary user's path lacks nft, tc and depmod.
PATH=$PATH:/usr/sbin:/sbin

# Debian's libfabric loads a library that would catch crashes and hide them.
export IPATH_NO_BACKTRACE=1

die() {
	printf '%s: %s\n' "${0##*/}" "$*" >&2
	exit 1
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Shows a command's output only if it fails.
run_quietly() {
	local output
	output=$("$@" 2>&1 </dev/null) || die "$* failed:"$'\n'"$output"
}

# Installs those of the named Debian packages that are missing.
need_packages() {
	local package installed missing=()
	installed=$(dpkg-query -Wf '${Package}:${db:Status-Status} ' "$@" 2>/dev/null) || true
	for package; do
		[[ " $installed" == *" $package:installed "* ]] || missing+=("$package")
	done
	((${#missing[@]})) || return 0
	echo "Installing ${missing[*]}" >&2
	# The tests install from two threads, and apt fails if it is already running.
	run_quietly as_root flock /var/lib/apt apt-get update -qq
	run_quietly as_root flock /var/lib/apt env DEBIAN_FRONTEND=noninteractive \
		apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# use_own_apt deb|deb-src ARCHIVE RELEASE
# From here on apt works on lists of its own in the current directory, so the
# machine's are left alone. Call it in a subshell.
use_own_apt() {
	need_packages debian-archive-keyring
	mkdir -p lists/partial parts
	echo "$1 [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $2 $3 main" >sources.list
	cat >apt.conf <<-END
		Dir::Etc::SourceList "$PWD/sources.list";
		Dir::Etc::SourceParts "$PWD/parts";
		Dir::State::Lists "$PWD/lists";
		Dir::Cache "$PWD";
		APT::Sandbox::User "$(id -un)";
	END
	export APT_CONFIG=$PWD/apt.conf
	apt-get update -qq
}

# configure_build [CONFIGURE_ARGUMENT]...
# Configures $build to install under $build/install, unless it is configured.
# shellcheck disable=SC2120 # The tests pass arguments from Python.
configure_build() {
	need_packages build-essential autoconf automake libtool pkg-config pandoc \
		libfabric-dev libibverbs-dev libbsd-dev libhwloc-dev libjson-c-dev libyaml-dev \
		libpmix-dev systemtap-sdt-dev libcriterion-dev
	[[ -x $top/configure ]] || run_quietly autoreconf -fi "$top"
	mkdir -p "$build"
	[[ -f $build/Makefile ]] ||
		(cd "$build" && "$top/configure" -q --prefix="$build/install" "$@")
}

make_targets() {
	make -s -C "$build" -j"$(nproc)" "$@" >/dev/null
}

build_provider() {
	configure_build
	make_targets install
}

# Also builds the tests and the strict wrapper.
build_tests() {
	need_packages iproute2
	build_provider
	make_targets check TESTS=
}
