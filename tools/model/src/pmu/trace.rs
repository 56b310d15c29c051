// SPDX-License-Identifier: GPL-2.0

//! Intel PT, as far as it shares the counters' interrupt.
//!
//! Its output moves through a table of regions (ToPA), by one byte for every six branches. No packet is
//! written, so the trace is the padding that the buffer began with.

use crate::activity::Mode;
use crate::machine::Machine;
use crate::Fault;

/// The status bit by which a full region interrupts.
pub(super) const STATUS_BIT: u64 = 1 << 55;

const BRANCHES_IN_A_BYTE: u64 = 6;

mod control {
    pub const ENABLE: u64 = 1;
    pub const KERNEL: u64 = 1 << 2;
    pub const USER: u64 = 1 << 3;
    pub const TABLE: u64 = 1 << 8;
}

/// In the status register.
const STOPPED: u64 = 1 << 5;

mod entry {
    /// It points to the next table.
    pub const END: u64 = 1;
    pub const INTERRUPT: u64 = 1 << 2;
    pub const STOP: u64 = 1 << 4;
    pub const ADDRESS: u64 = !0xfff;

    pub fn size(entry: u64) -> u64 {
        4096 << ((entry >> 6) & 0xf)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Register {
    Table,
    Position,
    Control,
    Status,
}

#[derive(Default)]
pub(crate) struct Trace {
    control: u64,
    status: u64,
    table: u64,
    /// Where the output is: an entry of the table, and an offset in its region.
    index: u64,
    offset: u64,
    /// That region's size, or 0 until its entry has been read.
    size: u64,
    /// Those that have yet to be put out.
    branches: u64,
}

impl Trace {
    /// A machine has it if its file sets that bit of CPUID.
    pub(super) fn new(machine: &Machine) -> Option<Self> {
        let mut leaves = machine.overrides.cpuid.iter();
        leaves
            .any(|raw| (raw.leaf, raw.subleaf) == (7, 0) && raw.ebx.unwrap_or(0) & (1 << 25) != 0)
            .then(Self::default)
    }

    pub(super) fn register(msr: u32) -> Option<Register> {
        Some(match msr {
            0x560 => Register::Table,
            0x561 => Register::Position,
            0x570 => Register::Control,
            0x571 => Register::Status,
            _ => return None,
        })
    }

    pub(super) fn read(&self, register: Register) -> u64 {
        match register {
            Register::Table => self.table,
            Register::Position => (self.offset << 32) | (self.index << 7) | 0x7f,
            Register::Control => self.control,
            Register::Status => self.status,
        }
    }

    /// While tracing is enabled, a write may only disable it.
    pub(super) fn write(&mut self, register: Register, value: u64) -> Result<(), Fault> {
        let is_allowed = register == Register::Control
            && (value & control::ENABLE == 0 || value == self.control);
        if self.control & control::ENABLE != 0 && !is_allowed {
            return Err(Fault);
        }
        match register {
            Register::Table => self.table = value,
            Register::Position => {
                (self.offset, self.index) = (value >> 32, (value & 0xffff_ffff) >> 7)
            }
            Register::Control => self.control = value,
            Register::Status => self.status = value,
        }
        self.size = 0;
        Ok(())
    }

    fn is_on(&self, mode: Mode) -> bool {
        let needed = control::ENABLE
            | control::TABLE
            | match mode {
                Mode::User => control::USER,
                Mode::Kernel => control::KERNEL,
            };
        self.control & needed == needed && self.status & STOPPED == 0
    }

    pub(super) fn advance(&mut self, mode: Mode, branches: u64) {
        self.branches += if self.is_on(mode) { branches } else { 0 };
    }

    /// How many instructions can run in `mode` before a region may be full.
    pub(super) fn headroom(&self, mode: Mode) -> u64 {
        match self.is_on(mode) {
            true => (self.size.saturating_sub(self.offset) * BRANCHES_IN_A_BYTE)
                .saturating_sub(self.branches),
            false => u64::MAX,
        }
    }

    /// Moves the output on, and returns whether a region that interrupts has become full. `read` gives a
    /// quadword of physical memory.
    pub(super) fn put_out(&mut self, mut read: impl FnMut(u64) -> u64) -> bool {
        let mut interrupts = false;
        let is_on = Mode::ALL.into_iter().any(|mode| self.is_on(mode));
        while self.status & STOPPED == 0
            && (self.branches >= BRANCHES_IN_A_BYTE || (is_on && self.size == 0))
        {
            let mut own = read(self.table + 8 * self.index);
            if own & entry::END != 0 {
                (self.table, self.index) = (own & entry::ADDRESS, 0);
                own = read(self.table);
            }
            self.size = entry::size(own);
            let bytes =
                (self.branches / BRANCHES_IN_A_BYTE).min(self.size.saturating_sub(self.offset));
            self.branches -= bytes * BRANCHES_IN_A_BYTE;
            self.offset += bytes;
            if self.offset < self.size {
                break;
            }
            interrupts |= own & entry::INTERRUPT != 0;
            if own & entry::STOP != 0 {
                (self.status, self.branches) = (self.status | STOPPED, 0);
            } else {
                (self.index, self.offset, self.size) = (self.index + 1, 0, 0);
            }
        }
        interrupts
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_output_follows_the_table_and_interrupts_and_stops_where_that_says() {
        let table = [entry::INTERRUPT, 0x1000 | entry::END];
        let read = |address: u64| {
            table
                .get(address as usize / 8)
                .copied()
                .unwrap_or(entry::STOP)
        };
        let mut trace = Trace::default();
        let on = control::ENABLE | control::TABLE | control::USER;
        trace.write(Register::Control, on).unwrap();
        let mut run = |mode, bytes| {
            trace.advance(mode, bytes * BRANCHES_IN_A_BYTE);
            (trace.put_out(read), trace.table, trace.offset, trace.status)
        };
        assert_eq!(run(Mode::Kernel, 5000), (false, 0, 0, 0));
        assert_eq!(run(Mode::User, 4095), (false, 0, 4095, 0));
        assert_eq!(run(Mode::User, 2), (true, 0x1000, 1, 0));
        assert_eq!(run(Mode::User, 9000), (false, 0x1000, 4096, STOPPED));
        assert_eq!(trace.write(Register::Table, 0), Err(Fault));
    }
}
