# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs tests side by side and adds up their results. The caller sets $out, the
# directory for what they print, and $LIMIT, the seconds after which a guest counts as hung.
# shellcheck disable=SC2154

# job NAME COMMAND...
#
# COMMAND leaves its own output in $base.out and prints results as tests/judge does.
job() {
	local base=$out/$1 start=$SECONDS status=0 verdict counts=''
	"${@:2}" >"$base.results" || status=$?
	if [ "$status" -ne 0 ] || [ ! -s "$base.results" ]; then
		grep -q ^fail "$base.results" || printf 'fail\texit status %d\n' "$status" >>"$base.results"
	fi
	for verdict in pass fail skip; do
		counts+="$(grep -c "^$verdict" "$base.results" || true) $verdict, "
	done
	# A job that a signal has stopped is not finished. Neither is one whose results a power cut could lose.
	if ((status != 129 && status != 130 && status != 143)); then
		sync "$base.results"
		echo "$counts$((SECONDS - start))s" >"$base.finished"
	fi
	echo "$1: $counts$((SECONDS - start))s"
	[ -z "${RPMU_STRESS-}" ] || sed -n 's/^# # figure: /    /p' "$base.out"
	if grep -q ^fail "$base.results"; then
		grep -av -e '^\(# \)\?ok ' -e '^# \(# rpmu:$\|# Totals\|KTAP\|timeout\|1\.\.\)' "$base.out" | tail -n 60 | cut -c1-300
	fi
}

# Starts a job once there is room for it, unless it has finished before an interruption.
start() {
	if [ -s "$out/$1.finished" ]; then
		echo "$1: $(<"$out/$1.finished"), before the interruption"
		return
	fi
	# One more than there are CPUs, since a guest sleeps for a fifth of its time.
	while [ "$(jobs -rp | wc -l)" -gt "$(nproc)" ]; do
		wait -n || true
	done
	# In a process group of its own, so that all of it can be stopped.
	set -m
	job "$@" </dev/null &
	set +m
}

# judged ktap|cargo PREFIX COMMAND...
judged() {
	local status=0
	"${@:3}" >"$base.out" 2>&1 || status=$?
	judge "$1" "$2" <"$base.out"
	return "$status"
}

# Prints the option of scripts/vm for a mode of tests/boots.
mode_option() {
	case $1 in
	beside | runner | simulated) ;;
	drop-in) echo --append=initcall_blacklist=init_hw_perf_events ;;
	no-pt) echo --append=initcall_blacklist=init_hw_perf_events,pt_init,bts_init ;;
	poll) echo --append=idle=poll ;;
	host) echo --append=mitigations=auto --append=nmi_watchdog=1 ;;
	no-uncore) echo --append=initcall_blacklist=intel_uncore_init ;;
	pti) echo --append=pti=on ;;
	maxcpus) echo --append=maxcpus=7 ;;
	kmemleak) echo --append=kmemleak=on ;;
	unloaded | unloaded-take-over) echo --driver=none ;;
	take-over) echo --driver=c ;;
	noisy) echo "--noise=${RPMU_SEED:-1}" ;;
	noisy-* | host-* | kmemleak-* | simulated-*) mode_option "${1%%-*}" && mode_option "${1#*-}" ;;
	*) die "unknown mode '$1'" "The modes are: beside take-over drop-in no-pt no-uncore poll pti maxcpus kmemleak kmemleak-MODE unloaded unloaded-take-over runner host host-MODE noisy noisy-MODE simulated simulated-MODE" ;;
	esac
}

# guest MACHINE KERNEL MODE SUITES
guest() {
	local machine=$1 kernel=$2 mode=$3 suites=$4 options how='' kunit=0 status=0
	options=$(mode_option "$mode") || return
	[[ $mode = simulated* ]] || options+=' --synthetic'
	case $mode in
	runner) how=--runner ;;
	*take-over) how=--take-over ;;
	esac
	case $kernel in
	debug* | ubuntu-like) kunit=$(grep -rh '^ *#\[test\]' src | wc -l) ;;
	kasan) options+=' --append=kunit.enable=0' ;;
	esac
	# shellcheck disable=SC2086 # one argument for each option and each suite
	scripts/vm --machine "$machine" --kernel "$kernel" $options --timeout "$LIMIT" --log "$base.console" -- \
		env ${RPMU_STRESS:+RPMU_STRESS=1} ${RPMU_SEED:+"RPMU_SEED=$RPMU_SEED"} ${RPMU_TEST:+"RPMU_TEST=$RPMU_TEST"} \
		/src/tests/in-guest $how $suites >"$base.out" 2>&1 || status=$?
	# shellcheck disable=SC2086 # one argument for each suite
	judge guest "${base#"$TOP/"}".{out,console} "$kunit" $suites
	return "$status"
}

# Starts the checks of the built module: what its NMI path calls, and how much of the stack it takes.
start_module_checks() {
	local check
	for check in nmi-path stack; do
		start "$check" judged ktap "$check" judge "$check" build/guest/stock/lib/modules/*/rpmu.ko
	done
}

# A name for all that a run's results depend on in the checkout.
sources() {
	find Cargo.* Documentation Kbuild Makefile README.md debian include scripts src tests tools -type f -print0 |
		sort -z | xargs -0 sha256sum | digest
}

# begin_or_resume NAME
#
# Starts afresh, unless a run of that name was interrupted. Its failures stay: they get no second try.
begin_or_resume() {
	mkdir -p "$out"
	exec 8>"$out.lock"
	flock -n 8 || { say "waiting for another run in $out" && flock 8; }
	if [ -n "$1" ] && [ "$(cat "$out/unfinished" 2>/dev/null)" = "$1" ]; then
		say "resuming the run in $out; delete that to start afresh"
	else
		empty_dir "$out"
		echo "$1" >"$out/unfinished"
	fi
	trap 'jobs -rp | sed "s/^/-/" | xargs -r kill -- 2>/dev/null' EXIT
}

begin() { begin_or_resume ''; }

# Prints the kernels of files such as tests/boots.
kernels_of() { awk '!/^#/ && !seen[$2]++ { print $2 }' "$@"; }

# run_name KERNEL...
#
# A name for the sources, and for the builds of those kernels.
run_name() {
	local kernel
	{ sources && for kernel; do readlink "build/guest/$kernel/vmlinuz"; done; } | digest
}

# Starts the guests that files such as tests/boots list.
start_guests() {
	local machine kernel mode suites
	while read -r machine kernel mode suites; do
		start "$machine-$kernel-$mode-${suites%% *}" guest "$machine" "$kernel" "$mode" "$suites"
	done < <(grep -hv '^#' "$@")
}

# Waits for the jobs, and fails unless all of their tests have passed.
conclude() {
	wait
	local results=("$out"/*.results) finished=("$out"/*.finished)
	[ "${#finished[@]}" -lt "${#results[@]}" ] || rm "$out/unfinished"
	judge sum "${results[@]#"$TOP/"}"
}
