# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# Runs tests side by side and adds up their results. The caller sets $out, the
# directory for what they print, and $LIMIT, the seconds after which a guest counts as hung.
# shellcheck disable=SC2154

# job NAME COMMAND...
#
# COMMAND leaves its own output in $base.out and prints results as results.awk does.
job() {
	local base=$out/$1 start=$SECONDS status=0 verdict counts=''
	"${@:2}" >"$base.results" || status=$?
	if [ "$status" -ne 0 ] || [ ! -s "$base.results" ]; then
		grep -q ^fail "$base.results" || printf 'fail\texit status %d\n' "$status" >>"$base.results"
	fi
	for verdict in pass fail skip; do
		counts+="$(grep -c "^$verdict" "$base.results" || true) $verdict, "
	done
	echo "$1: $counts$((SECONDS - start))s"
	[ -z "${RPMU_STRESS-}" ] || sed -n 's/^# # figure: /    /p' "$base.out"
	if grep -q ^fail "$base.results"; then
		grep -av -e '^\(# \)\?ok ' -e '^# \(# rpmu:\|# Totals\|KTAP\|timeout\|1\.\.\)' "$base.out" | tail -n 60 | cut -c1-300
	fi
}

# Starts a job once a CPU is free for it.
start() {
	while [ "$(jobs -rp | wc -l)" -ge "$(nproc)" ]; do
		wait -n || true
	done
	job "$@" </dev/null &
}

# ktap PREFIX COMMAND...
ktap() {
	local status=0
	"${@:2}" >"$base.out" 2>&1 || status=$?
	sed -n "s|^ok [0-9]* |pass\t$1/|p; s|^not ok [0-9]* |fail\t$1/|p" "$base.out"
	return "$status"
}

guest() {
	local machine=$1 kernel=$2 mode=$3 suites=$4 options=() runner='' kunit=0 status=0
	case $mode in
	drop-in) options=(--append initcall_blacklist=init_hw_perf_events) ;;
	runner) runner=--runner ;;
	poll) options=(--append idle=poll) ;;
	maxcpus) options=(--append maxcpus=7) ;;
	kmemleak) options=(--append kmemleak=on) ;;
	unloaded) options=(--driver none) ;;
	esac
	case $kernel in
	debug) kunit=$(grep -rh '^ *#\[test\]' src | wc -l) ;;
	kasan) options+=(--append kunit.enable=0) ;;
	esac
	# shellcheck disable=SC2086 # one argument for each suite
	scripts/vm --machine "$machine" --kernel "$kernel" "${options[@]}" --timeout "$LIMIT" --log "$base.console" -- \
		env ${RPMU_STRESS:+RPMU_STRESS=1} ${RPMU_SEED:+"RPMU_SEED=$RPMU_SEED"} \
		/src/scripts/guest/selftests $runner $suites >"$base.out" 2>&1 || status=$?
	awk -v suites="$suites" -v kunit="$kunit" -f scripts/lib/results.awk \
		part=output "$base.out" part=console "$base.console"
	return "$status"
}

begin() {
	rm -rf "$out"
	mkdir -p "$out"
	trap 'jobs -rp | xargs -r kill' EXIT
}

# Starts the guests that a file such as tests/boots lists.
start_guests() {
	local machine kernel mode suites
	while read -r machine kernel mode suites; do
		start "$machine-$kernel-$mode-${suites%% *}" guest "$machine" "$kernel" "$mode" "$suites"
	done < <(grep -v '^#' "$1")
}

# Waits for the jobs, and fails unless all of their tests have passed.
conclude() {
	wait
	awk -F'\t' '
		{ where = FILENAME; gsub(/^.*\/|\.results$/, "", where) }
		$1 == "pass" { passed++; has_passed[$2] = 1 }
		$1 == "fail" { failed++; has_failed[$2] = 1; print "FAILED in " where ": " $2 }
		$1 == "skip" { skipped[$2] = 1 }
		END {
			for (name in skipped)
				if (!(name in has_passed) && !(name in has_failed)) {
					failed++
					print "FAILED: " name " was skipped in every guest"
				}
			print passed + 0 " passed, " failed + 0 " failed"
			exit failed || !passed
		}' "$out"/*.results
}
