// SPDX-License-Identifier: GPL-2.0

//! Saves a system as its journal, and brings a new one to the same state.

use crate::activity::{Activity, Mode};
use crate::cpu::Apic;
use crate::journal::Step;
use crate::system::System;

/// Stands in for an APIC that has had these interrupts already.
struct Served;

impl Apic for Served {
    fn lvtpc(&mut self) -> Option<u32> {
        Some(u32::MAX)
    }

    fn set_lvtpc(&mut self, _: u32) {}

    fn set_priority(&mut self, _: u32) {}

    fn send_nmi(&mut self, _: u32) {}

    fn send_vector(&mut self, _: u32, _: u8) {}

    fn read_physical(&mut self, _: u64) -> u64 {
        u64::MAX
    }
}

impl System {
    /// Has a system that has just been powered on keep a journal.
    pub fn with_journal(mut self) -> Self {
        self.journal = Some(Default::default());
        self
    }

    /// The journal so far, if one is kept.
    pub fn journal(&self) -> Option<Vec<u8>> {
        (0..self.cpu_count()).for_each(|cpu| self.note_totals(cpu));
        postcard::to_stdvec(&*self.journal.as_ref()?.lock().unwrap()).ok()
    }

    /// Brings a system that has just been powered on to the state of the one that kept `journal`.
    pub fn replay(&self, journal: &[u8]) -> Result<(), String> {
        let steps: Vec<Step> = postcard::from_bytes(journal).map_err(|error| error.to_string())?;
        for step in steps {
            match step {
                Step::Run(cpu, totals) => self.run_to(cpu, *totals),
                Step::Msr(cpu, msr, value) => _ = self.wrmsr(cpu, msr, value),
                Step::IbsEntry(cpu, value) => _ = self.access_ibs_entry(cpu, Some(value)),
                Step::Config(address, value) => _ = self.write_config(address, value),
                Step::Store(physical, value) => _ = self.store(physical, value),
                Step::PowerLoss => self.lose_power(),
            }
        }
        // They have been reported, and stay in the tally.
        self.take_findings();
        Ok(())
    }

    fn run_to(&self, cpu: usize, totals: [Activity; 2]) {
        let mut cpu = self.cpu(cpu);
        for mode in Mode::ALL {
            let since = totals[mode as usize] - cpu.totals[mode as usize];
            cpu.retire(mode, since);
        }
        cpu.deliver(&mut Served);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::shipped;
    use rpmu_control::{Op, Tally};

    const CYCLES: u64 = 0x53_003c;

    #[test]
    fn a_replay_has_the_registers_and_a_counter_goes_on_from_its_value() {
        let first = System::new(shipped("skx-2s")).with_journal();
        first.cpu(1).retire(Mode::Kernel, Activity::plain(500));
        // A counter that overflows, an uncore box, SMM's freeze and x2APIC's entry.
        let writes = [
            (0x4c1, (1 << 48) - 100),
            (0x186, CYCLES),
            (0x38f, 1),
            (0xe01, 0x40_0000),
            (0x1d9, 1 << 14),
            (0x834, 0x400),
        ];
        for (msr, value) in writes {
            first.wrmsr(1, msr, value);
        }
        first.cpu(1).retire(Mode::User, Activity::plain(7000));

        let second = System::new(shipped("skx-2s"));
        second.replay(&first.journal().unwrap()).unwrap();
        let registers = |system: &System| {
            system.cpu(1).retire(Mode::User, Activity::plain(30));
            [0x4c1, 0x186, 0x38e, 0x38f, 0xe01, 0x1d9, 0x834, 0xe8].map(|msr| system.rdmsr(1, msr))
        };
        let expected = registers(&first);
        assert!(expected.iter().all(|value| matches!(value, Some(Ok(1..)))));
        assert_eq!(registers(&second), expected);
        // The overflow's interrupt is not due again.
        assert!(second.cpu(1).headroom(Mode::User) > 1 << 40);
    }

    #[test]
    fn a_violation_is_counted_again_but_not_reported() {
        let first = System::new(shipped("zen4")).with_journal();
        first.wrmsr(0, 0xc000_0300, 1);
        let second = System::new(shipped("zen4"));
        second.replay(&first.journal().unwrap()).unwrap();
        let violations = [Tally::Violations as u64, 0, 0];
        assert_eq!(second.control(0, Op::Tally, violations), Some(1));
        assert!(second.take_findings().0.is_empty());
    }
}
