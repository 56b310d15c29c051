// SPDX-License-Identifier: GPL-2.0

//! What sets one CPU apart from another.

use crate::support::chip::{fixed_code, ENABLE, FIXED_CTR_CTRL, INTERRUPT};
use crate::support::{event::group, prelude::*};

const WORK: u64 = 1_000_000;
const SLACK: u64 = 2000;

/// AMD's retired floating-point operations. The model has 20 for each instruction.
const FLOPS: u64 = 0xff03;

/// Intel's INST_RETIRED.PREC_DIST, which on Haswell and Skylake only counter 1 can count.
const PRECISE_INSTRUCTIONS: u64 = 0x01c0;

fn chip(intel: bool) -> Chip {
    require(
        Chip::this().intel == intel,
        if intel { "an Intel CPU" } else { "an AMD CPU" },
    );
    Chip::this()
}

tests!(
    /// The perf tool goes by these files.
    fn caps_shows_the_branch_records_and_the_pebs_that_the_cpu_has() {
        on_each_kind(|_| {
            both(|pmu| {
                for (name, expected) in [
                    ("branches", features::lbr_depth() as u64),
                    ("max_precise", features::max_precise()),
                ] {
                    let file = pmu.path(&format!("caps/{name}"));
                    let found = if file.exists() {
                        os::read_number(file)
                    } else {
                        0
                    };
                    // The built-in driver supports older forms too.
                    if pmu.is_ours || expected != 0 {
                        assert_eq!(found, expected, "{name}");
                    }
                }
            })
        });
    }

    fn a_large_increment_gets_a_pair_of_counters() {
        rerun_if_stalled();
        require(!chip(false).has_old_counters(), "six counters");
        model::need();
        both(|pmu| {
            let (one, pair) = (pmu.branches(), pmu.raw(FLOPS));
            let events = group([one, pair, one, pair.every(2_000_000 * 20)]);
            assert_eq!(pair.beside(&events[0]).error(), Some(EINVAL));
            let mut ring = events[3].map();
            events[0].during(|| spin(21 * WORK));
            for (event, expected) in events.iter().zip([21 * WORK / 2, 21 * WORK * 20].repeat(2)) {
                assert_near!(event.count(), expected, 20 * SLACK);
            }
            assert_eq!(ring.take().len(), 10);
        });
        model::assert_idle();
    }

    fn fixed_counters_add_to_the_general_ones() {
        require(chip(true).fixed != 0, "fixed counters");
        on_each_kind(|_| {
            let chip = Chip::this();
            both(|pmu| {
                // The built-in driver wants the slots to lead.
                let fixed = chip
                    .fixed_counters()
                    .rev()
                    .map(|number| pmu.raw(fixed_code(number)));
                let events = group(fixed.chain(vec![pmu.branches(); chip.counters]));
                assert_eq!(pmu.instructions().beside(&events[0]).error(), Some(EINVAL));
                events[0].during(|| spin(WORK));
                assert_near!(
                    events[events.len() - chip.counters - 1].count(),
                    WORK,
                    SLACK
                );
                assert!(events.iter().all(|event| event.count() >= WORK / 4));
            });
        });
    }

    /// The model has a rate of its own for each code.
    fn eq_and_the_second_unit_mask_reach_the_select() {
        require(features::has_wide_select(), "the wider select");
        model::need();
        both(|pmu| {
            // The built-in driver would put the first on a fixed counter, which has neither field.
            let event = if pmu.is_ours { 0xc0 } else { 0xc4 };
            for (term, value, bits) in [("umask", 0xa500, 0xa5 << 40), ("eq", 1, 1 << 36)] {
                let options = pmu.encode([("event", event), (term, value)]);
                assert_eq!(options.attr.config, event | bits);
                let count = options.open().measure(|| spin(WORK));
                assert_near!(count, WORK / (2 + options.attr.config % 251), SLACK / 2);
            }
        });
    }

    fn perfmon_6_is_driven_by_its_own_registers() {
        require(chip(true).version >= 6, "perfmon 6");
        let writes = || {
            [0x186, 0xc1, 0x4c1, 0x309, 0x1900, 0x1901, 0x1980]
                .map(|msr| model::ask(Op::MsrTally, &[msr, 1]))
        };
        both(|pmu| {
            let before = writes();
            // Another event than before, so that the select must change.
            group([pmu.instructions(), pmu.raw(0x02c4)])[0].during(|| spin(WORK));
            let written: Vec<_> = writes()
                .iter()
                .zip(before)
                .map(|(&now, then)| now > then)
                .collect();
            assert_eq!(written, [false, false, false, false, true, true, true]);
        });
    }

    /// The kernel has written to that register by now, to hide TSX.
    fn where_transactions_always_abort_no_counter_is_held_back() {
        let chip = chip(true);
        require(
            chip::has(cpuid::TSX_FORCE_ABORT) && chip::has(cpuid::RTM_ALWAYS_ABORT),
            "RTM_ALWAYS_ABORT",
        );
        let (pmu, writes) = (Pmu::ours(), model::ask(Op::MsrTally, &[0x10f, 1]));
        assert!(writes > 0 && !pmu.path("allow_tsx_force_abort").exists());
        let events = group(vec![pmu.branches(); chip.counters]);
        events[0].during(|| spin(WORK));
        assert_near!(events[3].count(), WORK / 2, SLACK);
        assert_eq!(model::ask(Op::MsrTally, &[0x10f, 1]), writes);
    }

    fn events_move_aside_for_one_that_needs_their_counter() {
        let chip = chip(true);
        model::need();
        require(
            !chip.is_atom && chip.version > 2,
            "events that only some counters count",
        );
        const L1D_PENDING_MISSES: u64 = 0x0148;
        const L1_HITS: u64 = 0x01d1;
        let (fussy, room) = match chip.version {
            ..=3 => (L1D_PENDING_MISSES, 1),
            4 => (PRECISE_INSTRUCTIONS, 1),
            _ => (L1_HITS, 4),
        };
        both(|pmu| {
            let others = vec![pmu.branches(); chip.counters - room];
            let events = group(others.into_iter().chain(vec![pmu.raw(fussy); room]));
            events[0].during(|| spin(WORK));
            let counts: Vec<_> = events.iter().map(Event::count).collect();
            counts[..chip.counters - room]
                .iter()
                .for_each(|&count| assert_near!(count, WORK / 2, SLACK));
            // On another counter, the model would count nothing.
            assert!(counts.iter().all(|&count| count > WORK / 300), "{counts:?}");

            let crowd = group(vec![pmu.raw(fussy); room]);
            assert_eq!(pmu.raw(fussy).beside(&crowd[0]).error(), Some(EINVAL));
        });
    }

    /// The model counts a shorter load as a violation.
    fn haswell_keeps_to_its_period_floors() {
        require(Chip::this().is_haswell(), "Haswell");
        both(|pmu| {
            for (options, floor) in [(pmu.branches(), 32), (pmu.raw(PRECISE_INSTRUCTIONS), 128)] {
                assert_eq!(options.every(floor - 1).error(), Some(EINVAL));
                let event = options.every(floor).open();
                assert_eq!(
                    (event.set_period(floor - 1), event.set_period(floor)),
                    (Err(EINVAL), Ok(()))
                );
                // A frequency begins with a period of 1.
                assert!(options.at_frequency(100).open().measure(|| spin(WORK)) >= WORK / 2);
            }
        });
    }

    /// It would drive a pin of the package.
    fn pin_control_is_accepted_and_ignored() {
        const PIN_CONTROL: u64 = 1 << 19;
        let chip = chip(true);
        both(|pmu| {
            let event = pmu.encode([("event", 0xc4), ("pc", 1)]).open();
            let count = event.measure(|| {
                spin(WORK);
                assert_eq!(
                    model::ask(Op::Peek, &[0, chip.select_msr(0)]) & (ENABLE | PIN_CONTROL),
                    ENABLE
                );
            });
            assert_near!(count, WORK / 2, SLACK);
        });
    }

    fn system_management_mode_is_counted_only_on_request() {
        chip(true);
        model::need();
        // The built-in driver has its file whether or not the CPU can do that.
        require(
            rpmu_control::request(Op::Smi, [1, 0, 0]).is_some(),
            "freeze in SMM",
        );
        both(|pmu| {
            let event = pmu.instructions().kernel_only().open();
            let smis = || event.measure(|| _ = model::ask(Op::Smi, &[1 << 30])) >> 30;
            assert_eq!(smis(), 0);
            let _counted = os::set(
                Pmu::main().kinds().last().unwrap().path("freeze_on_smi"),
                "0",
            );
            assert_eq!(smis(), 1);
        });
    }

    fn only_the_counters_in_cpuid_are_touched() {
        model::need();
        let chip = Chip::this();
        require(
            chip.has_status() && !chip::has(cpuid::HYBRID),
            "a CPU that tells how many counters it has",
        );
        let _module = (Pmu::ours(), driver::unloaded());
        model::ask(Op::SetCounters, &[2]);
        driver::load("").unwrap();
        let branches = Pmu::ours().branches();
        let events = group([branches.every(WORK / 4), branches]);
        assert_eq!(branches.beside(&events[0]).error(), Some(EINVAL));
        assert_near!(events[0].measure(|| spin(WORK)), WORK / 2, SLACK);
    }

    fn what_firmware_left_is_reported_and_cleared() {
        const CYCLES_RUNNING: u64 = 0x43_0076;
        const FROZEN: u64 = 1 << 59;
        model::need();
        let cpus = Pmu::ours().core_cpus();
        let (chip, _module, mut log) = (Chip::this(), driver::unloaded(), Log::start());
        for cpu in cpus.iter().map(|&cpu| cpu as u64) {
            model::ask(
                Op::Poke,
                &[cpu, chip.select_msr(chip.counters - 2), CYCLES_RUNNING],
            );
            if chip.fixed != 0 {
                let running = chip.fixed_counters().take(3).map(|n| 0b11 << (4 * n));
                model::ask(Op::Poke, &[cpu, FIXED_CTR_CTRL, running.sum()]);
            }
        }
        if chip.has_status() {
            model::ask(
                Op::SetStatus,
                &[0b11 | if chip.intel { FROZEN } else { 0 }, 0],
            );
        }
        driver::load("").unwrap();
        log.expect_once("firmware left a counter running");

        let event = Pmu::ours().instructions().open();
        for cpu in cpus {
            os::pin(cpu);
            assert_near!(event.measure(|| spin(WORK)), WORK, SLACK);
        }
        assert_eq!(model::overflowed(&chip), 0);
        drop(event);
        model::assert_idle();
    }

    fn a_load_leaves_the_counters_that_firmware_runs_alone() {
        const RUNNING: u64 = ENABLE | 0x3c;
        model::need();
        let (chip, _ours, _module) = (Chip::this(), Pmu::ours(), driver::unloaded());
        let all = 0..chip.counters;
        // On a hybrid, some CPUs have no such counter.
        let set = move |counter, select| {
            for cpu in 0..os::cpu_count() as u64 {
                rpmu_control::request(Op::Poke, [cpu, chip.select_msr(counter), select]);
            }
        };
        let _idle = os::Undo::new(move || (0..chip.counters).for_each(|counter| set(counter, 0)));
        for running in [0..1, 1..all.end, 0..all.end - 1, all.clone()] {
            all.clone().for_each(|counter| set(counter, 0));
            running.clone().for_each(|counter| set(counter, RUNNING));
            let writes = || {
                let msrs = running
                    .clone()
                    .flat_map(|n| [chip.select_msr(n), chip.counter_msr(n)]);
                msrs.map(|msr| model::ask(Op::MsrTally, &[msr, 1]))
                    .sum::<u64>()
            };
            let before = writes();
            driver::load("").unwrap();
            assert!(Pmu::find_ours().is_some());
            assert_eq!(writes(), before, "with counters {running:?} running");
            driver::unload().unwrap();
        }
    }

    /// An overflow's NMI may still be on its way, and would be lost.
    fn without_global_control_a_disabled_counter_keeps_its_interrupt() {
        let chip = chip(false);
        require(!chip.has_status(), "an AMD CPU without PerfMonV2");
        both(|pmu| {
            let sampler = pmu.instructions().every(WORK << 20).all_on(0).open();
            sampler.enable();
            let select = format!("msr == {}", chip.select_msr(0));
            let writes = [select.clone(), format!("{select} && val & {INTERRUPT}")].map(|filter| {
                let event = Options::tracepoint("msr/write_msr").all_on(0).open();
                event.set_filter(&filter);
                event.enable();
                event
            });
            // perf disables the PMU round each change to another event.
            pmu.branches().open().during(|| spin(WORK));
            writes.iter().for_each(Event::disable);
            let [all, with_interrupt] = writes.each_ref().map(Event::count);
            assert!(all >= 4);
            assert_eq!(with_interrupt, all);
        });
    }

    /// KVM did that until 2024, and may hide.
    fn sampling_goes_on_where_a_hypervisor_masks_lvtpc_on_amd() {
        const PERIOD: u64 = 1 << 30;
        rerun_if_stalled();
        let chip = chip(false);
        let _masking = model::with(Op::MaskLvtpc, 1);
        let test = |pmu: &Pmu| {
            // A CPU's event, since the built-in driver also unmasks it whenever it adds one.
            let event = pmu.instructions().every(PERIOD).all_on(0).open();
            let mut ring = event.map();
            event.during(|| {
                for _ in 0..20 {
                    os::sleep_ms(5);
                    model::retire(PERIOD);
                }
            });
            assert_eq!(ring.periods(), [PERIOD; 20]);
        };
        // With PerfMonV2, the built-in driver's handler leaves it masked.
        match chip.has_status() {
            true => test(&Pmu::ours()),
            false => both(test),
        }
    }

    fn the_interrupt_works_in_x2apic_mode() {
        rerun_if_stalled();
        require(os::has_cpu_flag("x2apic"), "x2APIC mode");
        both(|pmu| {
            let event = pmu.instructions().every(2 * WORK).open();
            let mut ring = event.map();
            for cpu in pmu.core_cpus() {
                os::pin(cpu);
                event.during(|| spin(6 * WORK));
                assert_eq!(ring.take().len(), 3);
            }
        });
    }

    fn what_an_earlier_kernel_has_left_recording_is_turned_off() {
        const DEBUG_CONTROL: u64 = 0x1d9;
        const FREEZE: u64 = 1 << 11;
        model::need();
        features::need_lbr();
        let (control, on) = match (Chip::this().intel, chip::has(cpuid::ARCH_LBR)) {
            (false, _) => (0xc000_010f, 1 << 6),
            (true, true) => (0x14ce, 1),
            (true, false) => (DEBUG_CONTROL, 1),
        };
        let pebs = features::has_debug_store().then_some((0x3f1, 1 << 3));
        let registers = Vec::from_iter(
            [(DEBUG_CONTROL, FREEZE), (control, on)]
                .into_iter()
                .chain(pebs),
        );
        let assert_off = || {
            registers
                .iter()
                .for_each(|&(msr, bit)| assert_eq!(model::peek(msr) & bit, 0, "{msr:#x}"))
        };
        for &(msr, bit) in &registers {
            model::ask(Op::Poke, &[0, msr, model::peek(msr) | bit]);
        }
        let options = Pmu::ours().instructions();
        options.open().during(assert_off);
        // Nor does rpmu leave any of it behind.
        options
            .every(1 << 30)
            .branch_stack(perf::PERF_SAMPLE_BRANCH_ANY)
            .open()
            .enable();
        assert_off();
    }

    /// The core's other thread goes on in user mode.
    fn a_user_only_event_of_both_threads_stands_still_in_the_handler() {
        const GLOBAL_CTRL: u64 = 0x38f;
        model::need();
        require(features::has_any_thread(), "AnyThread");
        both(|pmu| {
            let event = pmu
                .encode([("event", 0xc4), ("any", 1)])
                .every(1 << 28)
                .open();
            let writes = || model::ask(Op::MsrTally, &[GLOBAL_CTRL, 1]);
            event.enable();
            for _ in 0..10 {
                let before = writes();
                model::ask(Op::Poke, &[0, Chip::this().counter_msr(0), 0xffff_ff80]);
                spin(1000);
                assert!(writes() >= before + 2);
            }
        });
    }
);
