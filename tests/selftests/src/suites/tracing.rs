// SPDX-License-Identifier: GPL-2.0

//! Intel PT, whose interrupt is the counters' and is served by the built-in driver alone, and BTS.

use super::doctor::ask;
use crate::support::{pmu, prelude::*, trace::Trace as Session};

const WORK: u64 = 2_000_000;

fn tracer(name: &'static str) -> Options {
    require(pmu::exists(name), "Intel PT or BTS");
    let is_ours = false;
    Pmu { name, is_ours }.raw(0)
}

/// Traces and samples at once, with `session` or the events first.
fn assert_both_work(pmu: &Pmu, is_trace_first: bool) {
    const PERIOD: u64 = 50_021;
    const ROUNDS: u64 = 12;
    let start = || Session::start(tracer("intel_pt"));
    let early = is_trace_first.then(start);
    let sampler = pmu.branches().every(PERIOD);
    // The built-in driver's handler would look for this one's records in a buffer that it does not have.
    let samplers = [
        sampler,
        sampler.branch_stack(perf::PERF_SAMPLE_BRANCH_ANY),
        sampler.precise(2 * u64::from(features::pebs().is_some())),
    ]
    .map(Options::open);
    let (counter, mut rings) = (
        pmu.instructions().open(),
        samplers.each_ref().map(Event::map),
    );
    let mut session = early.unwrap_or_else(start);
    samplers.iter().for_each(Event::enable);
    let (log, mut bytes) = (Log::start(), 0);
    for _ in 0..ROUNDS {
        // The model traces a byte for every twelve of these instructions.
        assert_near!(counter.measure(|| spin(WORK / 10)), WORK / 10, 1000);
        bytes += session.take();
    }
    samplers.iter().for_each(Event::disable);
    // With no interrupt served, the trace would have stopped at the end of its buffer.
    assert!(bytes > 2 * Session::BUFFER, "{bytes} bytes");
    for (event, ring) in samplers.iter().zip(&mut rings) {
        let (reading, samples) = (event.read(), ring.take().len() as u64);
        assert_near!(reading.count, ROUNDS * WORK / 20, 20_000);
        assert_near!(samples + reading.lost, reading.count / PERIOD, 1);
    }
    log.expect_no_unknown_nmi();
}

tests!(
    fn intel_pt_and_the_counters_share_their_interrupt() {
        rerun_if_stalled();
        model::need();
        tracer("intel_pt");
        require(!pmu::is_alone(), "the built-in driver's NMI handler");
        let is_continuous = os::read(format!(
            "{}/intel_pt/caps/topa_multiple_entries",
            pmu::DEVICES
        ));
        require(
            is_continuous == "1",
            "Intel PT that goes on after its interrupt",
        );
        both(|pmu| [true, false].map(|is_trace_first| assert_both_work(pmu, is_trace_first)));
    }

    fn intel_pt_and_branch_records_refuse_each_other() {
        let trace = tracer("intel_pt");
        features::need_lbr();
        require(!features::has_pebs_groups(), "a CPU before Ice Lake");
        both(|pmu| {
            let branches = pmu
                .branches()
                .every(WORK)
                .branch_stack(perf::PERF_SAMPLE_BRANCH_ANY);
            let session = trace.open();
            pmu.assert_refuses(branches, EBUSY, "Intel PT is in use");
            drop(session);
            os::wait_until("branches can be recorded", || branches.error().is_none());
            let event = branches.open();
            assert_eq!(trace.error(), Some(EBUSY));
            drop(event);
            assert_eq!(trace.error(), None);
        });
    }

    /// Its first event and its last give each CPU another debug store.
    fn bts_cannot_spoil_precise_samples() {
        let (trace, pmu) = (tracer("intel_bts"), Pmu::ours());
        let event = pmu.instructions().every(100_003).precise(2).open();
        let mut ring = event.map();
        event.during(|| {
            let refusal = if pmu::is_drop_in() { EOPNOTSUPP } else { EBUSY };
            assert_eq!(trace.error(), Some(refusal));
            ring.take();
            spin(WORK / 4);
        });
        assert!(ring.take().iter().any(|sample| sample.is_exact));
    }

    fn drop_in_mode_says_how_to_leave_intel_pt_out() {
        const CURE: &str = "pt_init,bts_init";
        tracer("intel_pt");
        require(pmu::is_alone(), "a boot without the built-in driver");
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
