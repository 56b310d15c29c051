// SPDX-License-Identifier: GPL-2.0

//! Cycles against the TSC.

use crate::support::{event::group, prelude::*};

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
    const REFERENCE_COUNTER: u32 = 1 << 2;
    let reference = (Chip::this().fixed & REFERENCE_COUNTER != 0).then_some("ref-cycles");
    let names = ["cpu-cycles"].into_iter().chain(reference);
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
        both(|pmu| assert_at_full_speed(against_tsc(pmu, || spin(WORK))));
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
        // The model's TSC goes by the instructions that the polling has run.
        let idle = || {
            let start = rdtsc();
            while rdtsc() - start < WORK {
                os::sleep_ms(50);
            }
        };
        both(|pmu| assert_at_full_speed(against_tsc(pmu, idle)));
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
);
