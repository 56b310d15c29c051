// SPDX-License-Identifier: GPL-2.0

//! Other programs that use the core counters. PAPI and rr set `exclude_guest` unasked.

use super::perf_tool::{figure, workload, SHORT_WORK};
use crate::support::{kvm, prelude::*};

/// They refuse to start above this, even as root.
fn paranoia(level: &str) -> os::Undo {
    os::set("/proc/sys/kernel/perf_event_paranoid", level)
}

/// As on nearly every bare host. The emulator has no VMX.
fn kvm_if_any() -> Option<os::Undo> {
    (!Chip::this().intel).then(kvm::load)
}

tests!(
    fn papi_counts_and_reads_without_a_system_call() {
        let _settings = (paranoia("2"), kvm_if_any());
        both(|pmu| {
            let _allowed = pmu.allow_rdpmc();
            let output = pmu.serve(&[&os::sibling("papi")]);
            assert_near!(figure(&output, "instructions"), 20_000_000, 20_000);
            assert_near!(figure(&output, "branches"), 10_000_000, 20_000);
            assert_eq!(figure(&output, "system calls"), 0.0);
        });
    }

    fn bpftrace_runs_a_hardware_probe_once_in_each_period() {
        const PERIOD: u64 = 1_000_003;
        let script = format!(
            "hardware:instructions:{PERIOD} /pid == cpid && reg(\"cs\") & 3/ {{ @in_user_mode = count(); }}"
        );
        both(|pmu| {
            let program = workload(SHORT_WORK).join(" ");
            let output = pmu.serve(&["bpftrace", "-q", "-e", &script, "-c", &program]);
            let runs = output.split_once("@in_user_mode: ").expect(&output).1;
            assert_near!(figure(runs, ""), SHORT_WORK / PERIOD, 4);
        });
    }

    /// A replay must stop the program at the very branch at which a signal came.
    fn rr_replays_what_it_has_recorded() {
        const SCRIPT: &str = "trap 'echo $i $RANDOM; exit' USR1; (sleep 0.3; kill -USR1 $$) & \
                              while :; do ((++i)); done";
        let _settings = (paranoia("1"), kvm_if_any());
        both(|pmu| {
            let trace = format!("/tmp/rpmu-selftest-{}.rr", std::process::id());
            let path = trace.clone();
            let _remove = os::Undo::new(move || drop(std::fs::remove_dir_all(path)));
            let recorded = pmu.serve(&["rr", "record", "-o", &trace, "bash", "-c", SCRIPT]);
            assert!(figure(&recorded, " ") > 0.0);
            assert_eq!(
                pmu.serve(&["rr", "replay", "--autopilot", &trace]),
                recorded
            );
        });
    }
);
