# SPDX-License-Identifier: GPL-2.0
#
# Usage: objdump -dr --no-show-raw-insn rpmu.ko | awk -v safe=NAMES -f reach.awk
#
# See scripts/check-nmi-path.

function number(hex,    value, at) {
	for (at = 1; at <= length(hex); at++)
		value = 16 * value + index("0123456789abcdef", substr(hex, at, 1)) - 1
	return value + 0
}

function leads(from, to) { if (from != to) targets[from] = targets[from] " " to }

# The function that holds an offset in a section.
function holder(section, offset,    at, found) {
	for (at = 1; at <= count; at++)
		if (sections[at] == section && starts[at] <= offset)
			found = names[at]
	return found == "" ? section : found
}

function visit(name, path,    list, at, parts) {
	if (split(name, parts, "@") == 2)
		name = holder(parts[1], parts[2] + 0)
	if (name in seen || name in allowed)
		return
	seen[name] = 1
	if (!(name in defined)) {
		faults = faults "# " path " -> " name "\n"
		return
	}
	reached++
	split(targets[name], list, " ")
	for (at in list)
		visit(list[at], path " -> " name)
}

/^Disassembly of section/ { section = substr($4, 1, length($4) - 1) }
/^[0-9a-f]+ <.*>:$/ {
	current = substr($2, 2, length($2) - 3)
	count++
	names[count] = current; sections[count] = section; starts[count] = number($1)
	defined[current] = 1
}

# A relocation replaces the target that the line before it shows.
$2 ~ /^R_X86_64_/ && is_transfer {
	target = $3
	offset = match(target, /[+-]0x[0-9a-f]+$/) ? number(substr(target, RSTART + 3)) : 0
	if (RSTART) {
		offset = substr(target, RSTART, 1) == "-" ? -offset : offset
		target = substr(target, 1, RSTART - 1)
	}
	shown = target ~ /^\./ ? target "@" (offset + 4) : target
	if (target ~ /^__x86_indirect_/)
		shown = "(indirect)"
	next
}
$1 ~ /^[0-9a-f]+:$/ && $2 !~ /^R_X86_64_/ {
	if (shown != "")
		leads(owner, shown)
	mnemonic = $2 ~ /^(cs|ds|notrack)$/ ? $3 : $2
	is_transfer = mnemonic ~ /^(call|j)/
	owner = current
	shown = mnemonic ~ /^ud[12b]/ ? "(trap)" : ""
	if (is_transfer)
		shown = match($0, /<[^>+]*/) ? substr($0, RSTART + 1, RLENGTH - 1) : "(indirect)"
	# The APIC driver's write, and the handler that perf has given the event.
	indirect_is_known = current ~ /rpmu_lvtpc_set_nmi|13report_period/
	if (indirect_is_known)
		known_indirect[current] = 1
}

END {
	if (shown != "")
		leads(owner, shown)
	for (name in known_indirect)
		gsub(/ \(indirect\)/, "", targets[name])
	split(safe, list)
	for (at in list)
		allowed[list[at]] = 1

	print "KTAP version 1\n1..2"
	for (vendor = 1; vendor <= 2; vendor++) {
		word = vendor == 1 ? "3Amd" : "5Intel"
		faults = ""; reached = roots = 0
		split("", seen)
		for (name in defined)
			if (name !~ /^__pfx_/ && name ~ word && name ~ /3nmi.*6handle|13report_period|9Callbacks.*(4stop|4read|6enable|7disable|9event_idx)B/) {
				roots++
				visit(name, "")
			}
		printf "%s# %d functions reached from %d\n", faults, reached, roots
		good = faults == "" && roots >= 6
		print (good ? "" : "not ") "ok " vendor " nothing_on_" tolower(substr(word, 2)) "s_nmi_path_panics_allocates_locks_or_prints"
		failed += !good
	}
	exit failed
}
