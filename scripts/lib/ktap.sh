# SPDX-License-Identifier: GPL-2.0
# shellcheck shell=bash
#
# For tests in shell. They run in the scratch directory $work, and leave what explains
# a failure in the files "out" and "err".

work=$(realpath "$(mktemp -d)")
trap 'rm -rf "$work"' EXIT
cd "$work" || exit
touch out err

# Runs the functions whose names begin with test_, and prints KTAP.
run_tests() {
	local tests test count=0 status=0
	mapfile -t tests < <(compgen -A function test_)
	printf 'KTAP version 1\n1..%d\n' "${#tests[@]}"
	for test in "${tests[@]}"; do
		if "$test"; then
			echo "ok $((++count)) ${test#test_}"
		else
			sed 's/^/# /' out err
			echo "not ok $((++count)) ${test#test_}"
			status=1
		fi
	done
	return "$status"
}
