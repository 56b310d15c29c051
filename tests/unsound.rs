// SPDX-License-Identifier: GPL-2.0

//! Ways in which safe code could break memory safety through `sys`, if they compiled.
//!
//! tests/building adds this file to the module, and expects the errors that are marked.

#![allow(dead_code)]

use crate::sys::{
    nmi::Nmi,
    percpu::ThisCpu,
    perf::{Added, Event, LocalSlots, Scheduled, Slots},
    pt_regs::PtRegs,
    timer::Periodic,
};
use kernel::time::Delta;

type Table = Slots<u8, (), 4>;

/// A timer that is leaked would outlive what this borrows.
struct Borrowing<'a>(&'a u8);

impl<'a> Periodic for Borrowing<'a> { // error[E0478]
    fn period(&self) -> Delta {
        Delta::ZERO
    }

    fn tick(&self, _cpu: &ThisCpu) {}
}

/// `del` would clear a slot that has been freed.
fn keep_in_a_table_that_goes(table: Table, cpu: &ThisCpu, added: Added<'_, u8>) {
    table.insert(cpu, added); // error[E0597]
}

/// `del` would clear only one of them.
fn keep_in_two_slots<'a>(table: &'a Table, cpu: &ThisCpu, added: Added<'a, u8>) {
    table.insert(cpu, added);
    table.insert(cpu, added); // error[E0382]
}

/// The event's data would be read as another type.
fn keep_in_another_drivers_table<'a>(table: &'a Table, cpu: &ThisCpu, added: Added<'a, u64>) {
    table.insert(cpu, added); // error[E0308]
}

/// An NMI handler could move an event past the `del` that is looking for it.
fn move_between_slots(local: LocalSlots<'_, u8, (), 4>) {
    let _slots = local.0; // error[E0616]
}

/// perf can free the event once interrupts are on.
fn keep_an_event<'a>(table: &'a Table, cpu: &ThisCpu) -> Option<Scheduled<'a, u8>> {
    table.local(cpu).event(0) // error[E0621]
}

/// The event may be another CPU's.
fn sample_any_event(event: &Event<u8>, regs: &PtRegs) {
    event.overflow(1, regs); // error[E0599]
}

/// Outside an NMI, the handler's registration may be gone.
fn pose_as_an_nmi(regs: PtRegs) -> Nmi {
    Nmi(regs) // error[E0423]
}
