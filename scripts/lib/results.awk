# SPDX-License-Identifier: GPL-2.0
#
# Turns what one guest printed into lines of "pass", "fail" or "skip", a tab, and a name.
#
# Usage: awk -v suites=LIST -v kunit=N -f results.awk part=output FILE part=console FILE
#   suites  the selftest suites that were asked for
#   kunit   how many KUnit tests must have run

function result(verdict, name) { print verdict "\t" name }

# The verdict and the name in a line of KTAP. Sets the global "name".
function verdict_of(line) {
	name = line
	sub(/^(not )?ok [0-9]+ /, "", name)
	sub(/ # .*/, "", name)
	return line ~ /^not ok/ ? "fail" : line ~ /# SKIP/ ? "skip" : "pass"
}

part == "output" && /^# selftests: rpmu: / { suite = $4 }
part == "output" && /^# 1\.\.[0-9]+$/ { planned[suite] = substr($2, 4) + 0 }
part == "output" && /^# (not )?ok [0-9]+ / {
	verdict = verdict_of(substr($0, 3))
	result(verdict, suite "/" name)
	finished[suite]++
}

part == "console" { sub(/^\[ *[0-9.]+\] /, "") }
part == "console" && /^    # Subtest: / { suite = $3 }
# The kernel runs some suites of its own.
part == "console" && suite ~ /^rpmu_/ && /^    (not )?ok [0-9]+ / {
	verdict = verdict_of(substr($0, 5))
	result(verdict, suite "/" name)
	kunit_ran++
}
# An announcement ends with its test.
part == "console" && /^selftest: / { intended = /the next unknown NMI is intended/ }
part == "console" && /NMI received for unknown reason/ {
	if (!intended)
		result("fail", "log: " $0)
	intended = 0
}
# intel_uncore's complaint that rpmu has its names, and an allocation that a test has made fail.
part == "console" && /cannot create duplicate filename '\/devices\/uncore_|: vmalloc error: / { excused = 1 }
part == "console" && /Call Trace:/ && excused {
	excused = 0
	next
}
part == "console" && /CFI failure|WARNING:|BUG:|Oops|Call Trace:|Kernel panic|rust_kernel: panicked|unchecked MSR|detected stall|self-detected stall|blocked for more than|^model: / {
	result("fail", "log: " $0)
}

END {
	count = split(suites, wanted, " ")
	for (i = 1; i <= count; i++) {
		suite = wanted[i]
		if (!planned[suite] || finished[suite] != planned[suite])
			result("fail", suite ": ran " finished[suite] + 0 " of " planned[suite] + 0 " tests")
	}
	if (kunit_ran + 0 != kunit)
		result("fail", "KUnit: ran " kunit_ran + 0 " of " kunit " tests")
}
