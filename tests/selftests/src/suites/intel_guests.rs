// SPDX-License-Identifier: GPL-2.0

//! `exclude_guest` and `exclude_host` on Intel.
//!
//! The emulator has no VMX. So `tests/modules` fires KVM's tracepoints, and what this process runs
//! between two of them stands for the guest.

use crate::support::{kvm::FakeKvm, prelude::*};

const WORK: u64 = 2_000_000;
const SLACK: u64 = 2000;

/// Running events for all, the host and the guest.
fn apart(options: Options) -> [Event; 3] {
    let events = [options, options.host_only(), options.guest_only()].map(Options::open);
    events.iter().for_each(Event::enable);
    events
}

#[track_caller]
fn assert_adds(events: &[Event; 3], [host, guest]: [u64; 2], work: impl FnOnce()) {
    let before = events.each_ref().map(Event::count);
    work();
    for ((event, before), expected) in events.iter().zip(before).zip([host + guest, host, guest]) {
        assert_near!(event.count() - before, expected, 10 * SLACK);
    }
}

tests!(
    /// One of the three is on a fixed counter, and each is on it in turn.
    fn a_guest_is_counted_apart_from_its_host() {
        let (kvm, pmu) = (FakeKvm::load(), Pmu::ours());
        let events = apart(pmu.instructions());
        for event in &events {
            assert_adds(&events, [3 * WORK, 9 * WORK], || {
                for _ in 0..3 {
                    kvm.as_guest(|| spin(3 * WORK));
                    spin(WORK);
                    os::sleep_ms(1);
                }
            });
            event.disable();
            os::sleep_ms(1);
            event.enable();
        }
        drop(events);
        // A counter that has been a guest's counts the host again.
        assert_near!(
            pmu.instructions().open().measure(|| spin(WORK)),
            WORK,
            SLACK
        );
    }

    fn an_nmi_opens_no_counter_of_the_other_side() {
        const PERIOD: u64 = WORK / 4 + 1;
        rerun_if_stalled();
        let (kvm, pmu) = (FakeKvm::load(), Pmu::ours());
        let events = apart(pmu.instructions());
        // The handler stops all counters and starts them again only for an event that counts it.
        let _kernel = apart(pmu.event("cpu-cycles").and_kernel())
            .into_iter()
            .next();
        let sampler = pmu.branches().guest_only().every(PERIOD).open();
        let mut ring = sampler.map();
        sampler.enable();
        assert_adds(&events, [4 * WORK, 2 * WORK], || {
            kvm.as_guest(|| spin(2 * WORK));
            spin(4 * WORK);
        });
        assert_near!(ring.take().len(), 4, 1);
    }

    fn after_a_failed_entry_the_host_is_counted_again() {
        require(os::cpu_count() > 1, "two CPUs");
        let kvm = FakeKvm::load();
        let events = apart(Pmu::ours().instructions().all_on(0));
        kvm.fire("entry");
        // KVM's thread can have moved on before it reports the failure.
        os::pin(1);
        kvm.fire("failure");
        os::pin(0);
        let before = events.each_ref().map(Event::count);
        spin(WORK);
        assert!(events[1].count() - before[1] >= WORK);
        assert_eq!(events[2].count(), before[2]);
    }

    /// KVM asks for them on a guest's behalf.
    fn a_guests_own_precise_samples_and_branches_are_refused() {
        require(Chip::this().intel, "an Intel CPU");
        let pmu = Pmu::ours();
        let sampler = pmu.instructions().every(WORK).guest_only();
        let lbr = pmu
            .raw(0x1b00)
            .guest_only()
            .branch_stack(perf::PERF_SAMPLE_BRANCH_CALL_STACK);
        for options in [sampler.precise(1), lbr] {
            pmu.assert_refuses(options, EOPNOTSUPP, "for guests alone");
        }
    }

    /// On Linux 7.0 and 7.1, an exit can load the built-in driver's values into these registers.
    fn precise_samples_pause_in_a_guest_and_go_on_after_its_exit() {
        const PERIOD: u64 = 100_003;
        const DS_AREA_AND_DATA_CONFIG: [u64; 2] = [0x600, 0x3f2];
        model::need();
        let (kvm, pmu) = (FakeKvm::load(), Pmu::ours());
        require(
            features::pebs() == Some(features::Pebs::Adaptive),
            "adaptive PEBS",
        );
        let options = pmu.instructions().every(PERIOD).precise(2);
        let event = options.sampling(perf::PERF_SAMPLE_ADDR).open();
        let (mut ring, stats) = (event.map(), Stats::now());
        event.enable();
        // The entry drains these.
        spin(2 * PERIOD);
        kvm.as_guest(|| {
            assert_ne!(ring.take().len(), 0);
            spin(5 * PERIOD);
            for msr in DS_AREA_AND_DATA_CONFIG {
                model::ask(Op::Poke, &[0, msr, 0]);
            }
        });
        assert_eq!(ring.take().len(), 0);
        spin(3 * PERIOD);
        event.disable();
        assert!(ring.take().iter().any(|sample| sample.is_exact));
        assert_eq!(stats.growth(["dropped"]), [0]);
    }
);
