# shellcheck shell=bash
# Sourced after common.sh: fills the cache of downloads and outside builds.

# build_once DIRECTORY COMMAND...
# Runs COMMAND to fill a new DIRECTORY, unless an earlier run got to its end.
# A finished directory is only read, so this also works in the guest.
build_once() {
	local directory=$1
	shift
	[[ ! -e $directory.done ]] || return 0
	mkdir -p "${directory%/*}"
	(
		flock 9
		[[ ! -e $directory.done ]] || exit 0
		rm -rf "$directory"
		mkdir "$directory"
		("$@") >"$directory.log" 2>&1 </dev/null && touch "$directory.done"
	) 9>"$directory.lock" && return
	tail -n 20 "$directory.log" >&2
	die "could not make $directory; see $directory.log"
}
