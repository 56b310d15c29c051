// SPDX-License-Identifier: GPL-2.0

//! `exclude_guest` and `exclude_host`, and a host with KVM.
//!
//! The emulator has SVM and no VMX. So only on AMD do these run a guest; see `intel_guests`.

use crate::support::log::{announce_unknown_nmi, make_room_for_unknown_nmis};
use crate::support::{chip::ENABLE, kvm, prelude::*};

const WORK: u64 = 2_000_000;
const SLACK: u64 = 20_000;

/// The instructions of `work`: all, the host's and the guests'.
fn apart(pmu: &Pmu, work: impl FnOnce()) -> [u64; 3] {
    let all = pmu.instructions();
    let events = [all, all.host_only(), all.guest_only()].map(Options::open);
    events.iter().for_each(Event::enable);
    work();
    events.iter().for_each(Event::disable);
    events.each_ref().map(Event::count)
}

fn load_kvm() -> os::Undo {
    require(!Chip::this().intel, "an AMD CPU");
    kvm::load()
}

tests!(
    fn without_a_guest_all_is_the_hosts() {
        both(|pmu| {
            let [all, host, guests] = apart(pmu, || spin(WORK));
            assert_near!(all, WORK, SLACK);
            assert_near!(host, WORK, SLACK);
            assert_eq!(guests, 0);
        });
    }

    fn a_guest_is_counted_apart_from_its_host() {
        let _kvm = load_kvm();
        let guest = std::cell::RefCell::new(kvm::Guest::new());
        both(|pmu| {
            let [all, host, guests] = apart(pmu, || {
                os::with_switches(4, |_| {
                    guest.borrow_mut().spin(3 * WORK);
                    spin(WORK);
                })
            });
            assert_eq!(guests, 4 * (3 * WORK + 1));
            assert_near!(host, 4 * WORK, SLACK);
            assert_near!(all, 16 * WORK, SLACK);
        });
    }

    fn a_guest_can_be_sampled() {
        rerun_if_stalled();
        let _kvm = load_kvm();
        both(|pmu| {
            let (mut guest, log) = (kvm::Guest::new(), Log::start());
            let event = pmu.instructions().guest_only().every(2 * WORK).open();
            let mut ring = event.map();
            event.during(|| guest.spin(11 * WORK));
            let samples = ring.take();
            assert_eq!(samples.len(), 5);
            // The guest's few bytes of code are at address 0.
            assert!(samples.iter().all(|sample| sample.ip < 5), "{samples:?}");
            log.expect_no_unknown_nmi();
        });
    }

    /// AMD's filter for the host stops the counter unless SVM is on.
    fn an_open_event_follows_kvm_as_it_comes_and_goes() {
        require(!Chip::this().intel, "an AMD CPU");
        both(|pmu| {
            let task = pmu.instructions().host_only();
            let events = [task, task.all_on(0)].map(Options::open);
            events.iter().for_each(Event::enable);
            // No other task may add to the CPU's event.
            os::take_turns();
            let until_right = |work: &mut dyn FnMut()| {
                let mut is_right = || {
                    os::sleep_ms(25);
                    let before = events.each_ref().map(Event::count);
                    work();
                    let counts = [0, 1].map(|n| events[n].count() - before[n]);
                    assert_near!(counts[0], WORK, SLACK);
                    counts[1].abs_diff(WORK) <= model::slack(SLACK, WORK / 2)
                };
                // For the sake of a whole CPU's event, rpmu looks every 100 ms, and twice for each change.
                assert!((0..20).any(|_| is_right()), "the CPU's event stays wrong");
                assert!(
                    (0..8).all(|_| is_right()),
                    "the CPU's event goes wrong again"
                );
            };
            let kvm = load_kvm();
            let mut guest = kvm::Guest::new();
            until_right(&mut || {
                guest.spin(WORK);
                spin(WORK);
            });
            drop((guest, kvm));
            until_right(&mut || spin(WORK));
        });
    }

    fn on_intel_the_filter_for_the_host_changes_no_register() {
        let chip = Chip::this();
        require(chip.intel, "an Intel CPU");
        both(|pmu| {
            let [plain, filtered] = [pmu.branches(), pmu.branches().host_only()].map(|options| {
                let event = options.open();
                event.enable();
                model::peek(chip.select_msr(0))
            });
            assert_ne!(plain & ENABLE, 0);
            assert_eq!(filtered, plain);
            plain
        });
    }

    /// While a guest has the PMU, KVM has LVTPC deliver by a vector, and the status is the guest's.
    fn an_nmi_leaves_the_registers_of_a_guest_that_has_the_pmu_alone() {
        const BY_VECTOR: u64 = 0x1_00f5;
        const AS_NMI: u64 = 0x400;
        let chip = Chip::this();
        require(chip.has_status(), "a status register");
        make_room_for_unknown_nmis(1);
        let (_owned, stats) = (Pmu::ours().instructions().open(), Stats::now());
        model::ask(Op::SetLvtpc, &[BY_VECTOR]);
        let _back = os::Undo::new(move || {
            model::ask(Op::Poke, &[0, chip.clear_msr(), 1]);
            model::ask(Op::SetLvtpc, &[AS_NMI]);
        });
        model::ask(Op::SetStatus, &[1, 0]);
        announce_unknown_nmi();
        model::without_writes(|| {
            model::ask(Op::ForeignNmi, &[]);
            os::sleep_ms(20);
        });
        assert_eq!((model::overflowed(&chip), stats.growth(["nmis"])), (1, [0]));
    }
);
