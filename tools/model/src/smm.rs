// SPDX-License-Identifier: GPL-2.0

//! System management mode, and the registers by which software measures its cost.

const SMI_COUNT: u32 = 0x34;
const MPERF: u32 = 0xe7;
const APERF: u32 = 0xe8;
const DEBUGCTL: u32 = 0x1d9;
const FREEZE_WHILE_SMM: u64 = 1 << 14;

#[derive(Default)]
pub(crate) struct Smm {
    debug_control: u64,
    interrupts: u64,
    /// Cycles that the counters were frozen for.
    uncounted: u64,
}

impl Smm {
    /// Takes an SMI of so many cycles, and returns whether the counters see them.
    pub fn interrupt(&mut self, cycles: u64) -> bool {
        let frozen = self.debug_control & FREEZE_WHILE_SMM != 0;
        self.interrupts += 1;
        self.uncounted += if frozen { cycles } else { 0 };
        !frozen
    }

    /// `None` if the register is not one of these. The CPU has run so many cycles and reference
    /// cycles that a counter could see.
    pub fn rdmsr(&self, msr: u32, cycles: u64, reference: u64) -> Option<u64> {
        Some(match msr {
            SMI_COUNT => self.interrupts,
            MPERF => reference + self.uncounted,
            APERF => cycles + self.uncounted,
            DEBUGCTL => self.debug_control,
            _ => return None,
        })
    }

    /// Takes note of a write, which QEMU carries out too.
    pub fn wrmsr(&mut self, msr: u32, value: u64) {
        if msr == DEBUGCTL {
            self.debug_control = value;
        }
    }
}
