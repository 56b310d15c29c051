// SPDX-License-Identifier: GPL-2.0

//! Cycles against the TSC, and reading a counter from user space.

use crate::support::{event::group, pmu::is_drop_in, prelude::*};

const WORK: u64 = 20_000_000;

fn rdtsc() -> u64 {
    // SAFETY: Every x86-64 CPU has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// The core's frequency in thousandths of the TSC's.
fn ratio() -> u64 {
    1000 * model::ask(Op::Frequency, &[1]) / model::ask(Op::Frequency, &[0])
}

/// This CPU's cycles during `work`, and its reference cycles if it counts them, in thousandths of
/// the TSC's ticks.
fn against_tsc(pmu: &Pmu, work: impl FnOnce()) -> (u64, Option<u64>) {
    let _tsc = model::with(Op::ModelTsc, 1);
    let names = ["cpu-cycles", "ref-cycles"]
        .into_iter()
        .filter(|name| pmu.has_event(name));
    let events = group(names.map(|name| pmu.event(name).and_kernel().all_on(0)));
    let start = rdtsc();
    events[0].during(work);
    let ticks = rdtsc() - start;
    let mut shares = events.iter().map(|event| 1000 * event.count() / ticks);
    (shares.next().unwrap(), shares.next())
}

fn assert_at_full_speed((cycles, reference): (u64, Option<u64>)) {
    assert_near!(cycles, ratio(), 20);
    assert_near!(reference.unwrap_or(1000), 1000, 20);
}

/// Sets the built-in driver's `rdpmc` file. At 2, every task may use the instruction.
fn rdpmc_policy(value: &str) -> os::Undo {
    os::set(Pmu::built_in().path("rdpmc"), value)
}

/// The flags after a comparison and then `instruction`, all in one translated block that begins
/// with other flags.
macro_rules! flags_across {
    ($instruction:literal, $eax:expr, $ecx:expr) => {{
        let flags: u64;
        // SAFETY: The instructions write only the registers that are named, and rbx is restored.
        unsafe {
            std::arch::asm!(
                "push rbx", "pushfq", "popfq", "cmp rsi, rdi", $instruction, "pushfq", "pop rsi", "pop rbx",
                inout("rsi") 1u64 => flags,
                in("rdi") 0x4_0400u64,
                inout("eax") $eax => _,
                inout("ecx") $ecx => _,
                out("rdx") _,
            );
        }
        flags
    }};
}

tests!(
    /// This tests the model, which carries these instructions out in QEMU's place.
    fn an_emulated_instruction_leaves_the_flags_alone() {
        let _tsc = model::with(Op::ModelTsc, 1);
        let _rdpmc = os::set(Pmu::built_in().path("rdpmc"), "2");
        let expected = flags_across!("nop", 0, 0);
        assert_eq!(
            flags_across!("cpuid", rpmu_control::LEAF, Op::Hello as u32),
            expected
        );
        assert_eq!(flags_across!("rdtsc", 0, 0), expected);
        assert_eq!(flags_across!("rdpmc", 0, 0), expected);
    }

    fn a_spin_loop_counts_at_the_cores_frequency() {
        both(|pmu| assert_at_full_speed(against_tsc(pmu, || spin(5 * WORK))));
    }

    fn cycles_stop_in_halt() {
        require(!os::booted_with("idle=poll"), "a CPU that halts");
        both(|pmu| {
            let (cycles, reference) = against_tsc(pmu, || os::sleep_ms(200));
            assert!(
                cycles < 200 && reference.unwrap_or(0) < 200,
                "{cycles} and {reference:?}"
            );
        });
    }

    fn a_polling_cpu_goes_on_counting() {
        require(os::booted_with("idle=poll"), "idle=poll");
        both(|pmu| assert_at_full_speed(against_tsc(pmu, || os::sleep_ms(1000))));
    }

    fn the_manuals_example_works() {
        let (_ours, _tsc) = (Pmu::ours(), model::with(Op::ModelTsc, 1));
        let stats = Stats::now();
        let output = os::run(&[&os::sibling("measure")]);
        note(&output);
        let numbers: Vec<u64> = output
            .split_whitespace()
            .filter_map(|word| word.parse().ok())
            .collect();
        let [sum_cycles, sum_ticks, sleep_cycles, sleep_ticks] = numbers[..] else {
            panic!("{output}")
        };
        // The ticks include the kernel's interrupts, and the cycles do not.
        assert!((ratio() / 2..=ratio()).contains(&(1000 * sum_cycles / sum_ticks)));
        assert!(sleep_cycles < sleep_ticks / 100);
        assert_eq!(stats.growth(["events"]), [1]);
    }

    fn rdpmc_agrees_with_read() {
        let _everyone = rdpmc_policy("2");
        both(|pmu| {
            // Fixed and general counters on Intel, through overflows and context switches.
            let events = group([
                pmu.instructions().every(WORK / 7),
                pmu.instructions(),
                pmu.branches(),
            ]);
            let pages: Vec<_> = events.iter().map(Event::map).collect();
            events[0].enable();
            for round in 0..6 {
                spin(WORK / 4);
                os::pin(round / 2 % os::cpu_count());
                for (event, page) in events.iter().zip(&pages) {
                    let (before, between, after) =
                        (event.count(), page.rdpmc().unwrap(), event.count());
                    assert!(
                        before < between && between < after,
                        "{before} {between} {after}"
                    );
                }
            }
            events[0].disable();
            assert_eq!(pages[0].rdpmc(), None);
        });
    }

    fn elsewhere_the_page_does_not_offer_rdpmc() {
        let _default = (!is_drop_in()).then(|| rdpmc_policy("1"));
        let event = Pmu::ours().instructions().open();
        let page = event.map();
        event.enable();
        assert_eq!(page.rdpmc(), None);
    }

    /// While every task may use `rdpmc`, the kernel zeroes the built-in driver's used counters at
    /// the next change of address space.
    fn a_counter_that_the_built_in_driver_has_used_is_not_zeroed() {
        let _everyone = rdpmc_policy("2");
        let (theirs, ours) = (Pmu::built_in().branches(), Pmu::ours().branches().all_on(0));
        for _ in 0..5 {
            theirs.open().enable();
            let count = ours.open().measure(|| os::spawn(|| spin(WORK)).join());
            assert_near!(count, WORK / 2, WORK / 10);
        }
    }
);
