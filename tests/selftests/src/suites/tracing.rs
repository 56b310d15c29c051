// SPDX-License-Identifier: GPL-2.0

//! Intel PT, whose interrupt is the counters' and is served by the built-in driver alone.

use super::doctor::ask;
use crate::support::{pmu, prelude::*};

const PERIOD: u64 = 1 << 30;

fn processor_trace() -> Options {
    require(pmu::exists("intel_pt"), "Intel PT");
    let pmu = Pmu {
        name: "intel_pt",
        is_ours: false,
    };
    pmu.raw(0)
}

tests!(
    fn no_event_opens_during_an_intel_pt_session() {
        let options = processor_trace();
        let _both = (Pmu::ours(), Pmu::built_in());
        driver::reload();
        let (session, mut log) = (options.open(), Log::start());
        assert_eq!(Pmu::built_in().instructions().error(), None);
        let error = model::without_writes(|| Pmu::ours().instructions().error());
        assert_eq!(error, Some(EBUSY));
        log.expect_once("Intel PT is in use");
        drop(session);
        assert_eq!(Pmu::ours().instructions().error(), None);
        assert_eq!(ask("tracing").1, "note");
    }

    /// Nothing can keep it from starting.
    fn an_intel_pt_session_that_starts_after_an_event_is_reported() {
        let options = processor_trace();
        let _both = (Pmu::ours(), Pmu::built_in());
        driver::reload();
        let (event, mut log) = (
            Pmu::ours().instructions().every(PERIOD).open(),
            Log::start(),
        );
        let sample = || {
            event.during(|| model::retire(PERIOD));
            os::sleep_ms(20);
        };
        sample();
        assert_eq!(log.driver_lines(), [""; 0]);
        let _session = options.open();
        (0..3).for_each(|_| sample());
        log.expect_once("Intel PT was started while rpmu has events");
    }

    fn drop_in_mode_says_how_to_leave_intel_pt_out() {
        const CURE: &str = "pt_init,bts_init";
        processor_trace();
        require(pmu::is_drop_in(), "drop-in mode");
        let (_ours, mut log) = (Pmu::ours(), Log::start());
        driver::reload();
        log.expect_once(CURE);
        let (_, status, cure) = ask("tracing");
        // The next line tells how this distribution takes a boot option.
        assert!(
            status == "warning" && cure.contains(&format!("{CURE}\n")),
            "{status}: {cure}"
        );
    }

    fn blacklisting_pt_and_bts_leaves_them_out() {
        require(chip::has(cpuid::PROCESSOR_TRACE), "Intel PT");
        require(
            os::booted_with("initcall_blacklist=init_hw_perf_events,pt_init,bts_init"),
            "drop-in mode without Intel PT",
        );
        let (_ours, mut log) = (Pmu::ours(), Log::start());
        driver::reload();
        assert!(!pmu::exists("intel_pt") && !pmu::exists("intel_bts"));
        assert!(log.driver_lines().iter().all(|line| !line.contains("PT")));
        assert_eq!(ask("tracing").1, "ok");
    }
);
