# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Messages and cached steps, for the scripts on both sides of the build root.

TOP=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd -P)
CACHE=${RPMU_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/rpmu}
export TOP CACHE

# A guest's other users read the build root and what is built, whatever the caller's umask is.
umask 022

# The crates that have unit tests.
# shellcheck disable=SC2034
TESTED_CRATES=(rpmu rpmu-model rpmu-judge rpmu-vm)

say() { printf 'rpmu: %s\n' "$*" >&2; }

# die CAUSE [CURE...]
die() {
	say "error: $1"
	shift
	[ $# -eq 0 ] || printf '      %s\n' "$@" >&2
	exit "${FAILURE:-1}"
}

# What a path is called outside the build root.
host_path() {
	case $1 in
	"$CACHE"/*) echo "${RPMU_HOST_CACHE:-$CACHE}${1#"$CACHE"}" ;;
	"$TOP"/*) echo "${RPMU_HOST_TOP:-$TOP}${1#"$TOP"}" ;;
	*) echo "$1" ;;
	esac
}

# A short name for standard input.
digest() { sha256sum | cut -c1-12; }

# untar TAR-OPTION... <ARCHIVE
#
# Plain tar stops at the end marker, which breaks the pipe of a writer that has padding left.
untar() { tar --extract --ignore-zeros "$@"; }

# judge ARGUMENT...
#
# Runs tests/judge, which "scripts/build judge" has built. Paths are from the top of the checkout.
judge() { "$TOP/scripts/buildroot" build/cargo/release/rpmu-judge "$@"; }

# run_entry vm|count ARGUMENT...
#
# Becomes tools/vm. The caller has a function "usage", so that help needs no build.
run_entry() {
	[[ ${2-} != @(-h|--help) ]] || { usage && exit; }
	# As env and timeout do, to tell our failures from the command's.
	"$TOP/scripts/buildroot" scripts/build vm </dev/null || exit 125
	exec "$TOP/build/vm/rpmu-vm" "$TOP" "$@"
}

# Fails if a guest's console log shows trouble, and prints that.
check_console() {
	local trouble
	trouble=$(judge guest /dev/null /dev/stdin 0 <"$1") || return
	[ -z "$trouble" ] || { echo "$trouble" && return 1; }
}

# logged TITLE LOG COMMAND...
#
# Runs COMMAND with its output in LOG. Shows the log's last line twice a minute,
# and its end if COMMAND fails.
logged() {
	local title=$1 log=$2 start=$SECONDS ticker status
	shift 2
	mkdir -p "$(dirname "$log")"
	: >"$log"
	(
		ticks=0
		while sleep 1 && kill -0 $$ 2>/dev/null; do
			((++ticks % 30)) || say "  $title, ${ticks}s: $(tail -n 1 "$log" | cut -c1-72)"
		done
	) </dev/null >/dev/null 9>&- &
	ticker=$!
	# Testing the status with || or if would switch -e off inside COMMAND.
	set +e
	(
		set -e
		"$@"
	) </dev/null >>"$log" 2>&1
	status=$?
	kill "$ticker" 2>/dev/null
	set -e
	if [ "$status" -ne 0 ]; then
		tail -n 40 "$log" >&2
		die "$title failed after $((SECONDS - start))s" \
			"The whole log is $(host_path "$log")" ${CURE:+"$CURE"}
	fi
}

# cached DIR TITLE COMMAND...
#
# Runs "COMMAND... DIR" unless that has already succeeded. COMMAND must cope
# with whatever an interrupted run left in DIR. Concurrent callers wait.
cached() {
	local dir=$1 title=$2
	shift 2
	[ ! -e "$dir/.done" ] || return 0
	mkdir -p "$dir"
	exec 9>"$dir.lock"
	flock -n 9 || {
		say "waiting for another process that is $title"
		flock 9
	}
	if [ ! -e "$dir/.done" ]; then
		say "$title"
		logged "${title%% (*}" "$dir.log" "$@" "$dir"
		touch "$dir/.done"
	fi
	exec 9>&-
}

# Copies the checkout into DIR, with what a guest on the stock kernel needs built already.
copy_checkout() (
	cd "$TOP" && cp -a --parents Cargo.* Kbuild Makefile include scripts src tests tools \
		build/{bin,libexec,guest/stock,kselftest,module/stock-*,stamps,vm,cargo/release/librpmu_plugin.so} "$1"
)

# Leaves DIR empty, read-only subdirectories or not.
empty_dir() {
	chmod -R u+rwX "$1"
	rm -rf "$1"
	mkdir "$1"
}
