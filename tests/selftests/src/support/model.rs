// SPDX-License-Identifier: GPL-2.0

//! Steering the hardware model. On real hardware, a test that tries to is skipped.

use super::chip::Chip;
use super::{event::Event, os, workload};
use crate::harness::require;
use rpmu_abi::cpuid::{Cpuid, Field, HYPERVISOR};
use rpmu_control::{request, Later, Op, Tally, Trace};

use std::{fs::File, os::unix::fs::FileExt};

pub fn is_present() -> bool {
    request(Op::Hello, [0; 3]).is_some()
}

/// A tolerance that must be wider where NMIs can be late and each interrupt counts.
pub fn slack(on_the_model: u64, on_silicon: u64) -> u64 {
    if is_present() {
        on_the_model
    } else {
        on_silicon
    }
}

pub fn need() {
    require(is_present(), "the hardware model");
}

pub fn ask(op: Op, arguments: &[u64]) -> u64 {
    need();
    let mut all = [0; 3];
    all[..arguments.len()].copy_from_slice(arguments);
    request(op, all).unwrap_or_else(|| panic!("the model refused {op:?}{arguments:x?}"))
}

/// Has every event count by its fixed rule, which the tests know, until the result is dropped.
pub fn with_synthetic_events() -> os::Undo {
    let before = request(Op::Synthetic, [1, 0, 0]);
    os::Undo::new(move || _ = before.and_then(|before| request(Op::Synthetic, [before, 0, 0])))
}

/// Changes a setting of this CPU, which goes back to 0 when the result is dropped.
pub fn with(op: Op, value: u64) -> os::Undo {
    ask(op, &[value]);
    os::Undo::new(move || {
        ask(op, &[0]);
    })
}

/// A register of this CPU's PMU.
pub fn peek(msr: u64) -> u64 {
    ask(Op::Peek, &[os::this_cpu() as u64, msr])
}

pub fn tally(tally: Tally) -> u64 {
    ask(Op::Tally, &[tally as u64])
}

/// Runs `action`, and where there is a model asserts that it wrote no MSR of the core PMU.
pub fn without_writes<T>(action: impl FnOnce() -> T) -> T {
    let writes = || is_present().then(|| tally(Tally::MsrWrites));
    let (before, result) = (writes(), action());
    assert_eq!(writes(), before, "MSR writes");
    result
}

/// Has a counter overflow, with a part of that left until so many kernel instructions have run.
pub fn overflow(later: Later, delay: u64) {
    ask(Op::Overflow, &[later as u64, delay]);
}

pub fn trace(what: Trace) -> u64 {
    ask(Op::Trace, &[what as u64])
}

/// What the hardware has counted under an event's code.
pub fn counted(code: u64) -> u64 {
    ask(Op::Counted, &[code])
}

pub const OFF_CORE_CODES: [u64; 10] = [
    0x01b7, 0x01bb, 0x02b7, 0x04b7, 0x08b7, 0x012a, 0x012b, 0x022a, 0x042a, 0x082a,
];

/// What the hardware has counted of the off-core responses `value`, through any register of any
/// kind of core.
pub fn counted_off_core(value: u64) -> u64 {
    OFF_CORE_CODES
        .map(|code| ask(Op::Counted, &[code, value]))
        .iter()
        .sum()
}

/// Asserts that an event has all that the hardware has counted for it, less at most `slack`, which is
/// asked for after the count.
pub fn assert_counted(
    event: &Event,
    truth: impl Fn() -> u64,
    slack: impl Fn() -> u64,
    place: &str,
) {
    let (least, count, most, slack) = (truth(), event.count(), truth(), slack());
    assert!(
        (least.saturating_sub(slack)..=most).contains(&count),
        "{place}: {count}, not {least} less {slack} to {most}"
    );
}

pub fn violations() -> u64 {
    request(Op::Tally, [Tally::Violations as u64, 0, 0]).unwrap_or(0)
}

/// How many counter interrupts the host has held up for longer than a driver waits.
pub fn overdue_nmis() -> u64 {
    request(Op::Tally, [Tally::OverdueInterrupts as u64, 0, 0]).unwrap_or(0)
}

/// The instructions that this CPU has run in user mode and in the kernel.
pub fn instructions() -> [u64; 2] {
    [0, 1].map(|mode| ask(Op::TrueCount, &[mode]))
}

/// Counts user-mode instructions without running them, and lets an NMI that is due arrive.
pub fn retire(instructions: u64) {
    ask(Op::Retire, &[instructions]);
    workload::spin(100);
}

/// Counts user-mode instructions, and has an overflow's NMI trail by `delay` more.
pub fn retire_with_late_nmi(instructions: u64, delay: u64) {
    ask(Op::Retire, &[instructions, delay]);
}

/// The counters that have their status bit set on CPU 0.
pub fn overflowed(chip: &Chip) -> u64 {
    const COUNTER_BITS: u64 = (1 << 48) - 1;
    if chip.has_status() {
        ask(Op::Peek, &[0, chip.status_msr()]) & COUNTER_BITS
    } else {
        0
    }
}

/// Asserts that no counter of any CPU is selected. Leaves the test on CPU 0.
pub fn assert_idle() {
    for cpu in (0..os::cpu_count()).rev() {
        os::pin(cpu);
        for msr in Chip::this().enable_msrs() {
            let enable = if msr == super::chip::FIXED_CTR_CTRL {
                u64::MAX
            } else {
                super::chip::ENABLE
            };
            assert_eq!(peek(msr) & enable, 0, "MSR {msr:#x} of CPU {cpu}");
        }
    }
}

/// Changes a field of CPUID by [`Op::SetCpuid`] or [`Op::SetOwnCpuid`].
pub fn set_cpuid(op: Op, field: Field, value: u32) {
    let others = Cpuid::read().leaf(field.leaf)[field.register] & !field.mask;
    let register = others | (value << field.mask.trailing_zeros());
    let leaf = (u64::from(field.leaf.1) << 32) | u64::from(field.leaf.0);
    ask(op, &[leaf, field.register as u64, register.into()]);
}

/// Makes CPUID show a hypervisor.
pub fn pose_as_guest() {
    set_cpuid(Op::SetCpuid, HYPERVISOR, 1);
}

/// Makes the CPU claim to be another model.
pub fn pose_as(family: u64, model: u64) {
    let (base, extended) = (family.min(0xf), family.saturating_sub(0xf));
    ask(
        Op::SetCpuid,
        &[
            1,
            0,
            (extended << 20) | ((model >> 4) << 16) | (base << 8) | ((model & 0xf) << 4),
        ],
    );
}

/// Asks `scripts/vm` for something, by a file that this returns the name of.
pub fn tell_host(name: &str, text: &str) -> String {
    need();
    require(std::fs::exists("/run/vm").unwrap(), "scripts/vm");
    let path = format!("/run/vm/{name}");
    os::write(&path, text);
    path
}

/// SeaBIOS counts the other CPUs in a variable that it has write-protected by the time it wakes. So
/// it does not wait for them, and takes their start-up code away. One that is late then runs junk.
fn unprotect_firmware() {
    const HOST_BRIDGE: &str = "/sys/bus/pci/devices/0000:00:00.0/config";
    const PAM0: u64 = 0x90;
    const READ_AND_WRITE: u8 = 0x30;
    let config = File::options().write(true).open(HOST_BRIDGE).unwrap();
    config.write_all_at(&[READ_AND_WRITE], PAM0).unwrap();
}

/// It works once in each boot. The host wakes the guest: on a busy host, an alarm could go off
/// before the guest is asleep.
pub fn suspend_to_ram() {
    require(
        os::read("/sys/power/mem_sleep").contains("[deep]"),
        "suspend to RAM",
    );
    require(
        os::read("/sys/power/suspend_stats/success") == "0",
        "a guest that has not been suspended yet",
    );
    let wish = tell_host("wake", "");
    unprotect_firmware();
    let resets = tally(Tally::PowerLosses);
    os::write("/sys/power/state", "mem");
    std::fs::remove_file(wish).unwrap();
    assert!(tally(Tally::PowerLosses) > resets);
}
