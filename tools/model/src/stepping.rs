// SPDX-License-Identifier: GPL-2.0

//! What a CPU does with single instructions and branches, while its PMU records them.

use crate::activity::{Activity, Mode};
use crate::cpu::Cpu;
use crate::pmu::ibs::Ibs;
use crate::stream::{Branch, Core, Instruction};

impl Cpu {
    /// Whether the emulator must call the methods below.
    pub fn is_recording(&self) -> bool {
        self.pmu.as_ref().is_some_and(|pmu| pmu.is_recording())
    }

    /// Whether [`Self::branch`] is wanted for branches that begin or end in `mode`.
    pub fn follows_branches(&self, mode: Mode) -> bool {
        self.pmu
            .as_ref()
            .is_some_and(|pmu| pmu.follows_branches(mode))
    }

    /// A branch has been taken. `uncounted` is what has run and is yet to be retired.
    pub fn branch(&mut self, branch: &Branch, mut uncounted: [Activity; 2]) {
        for mode in Mode::ALL {
            self.time(mode, &mut uncounted[mode as usize]);
        }
        if let Some(pmu) = &mut self.pmu {
            pmu.record_branch(branch, &self.totals, &uncounted);
        }
    }

    /// Whether an instruction has been sampled, and waits for [`Self::finish_instruction`].
    pub fn owes_record(&self) -> bool {
        self.pmu.as_ref().is_some_and(|pmu| pmu.owes_record())
    }

    /// An instruction has run, and the next is at `next`.
    pub fn finish_instruction(&mut self, next: u64, core: &impl Core) {
        match self.pmu.as_mut().map(|pmu| pmu.finish_record(next, core)) {
            Some(Some(true)) => self.raise(),
            Some(None) => self.violation("PEBS writes to memory that is not mapped"),
            _ => {}
        }
        if self.ibs().is_some_and(|ibs| ibs.finish(core)) {
            self.raise_ibs();
        }
    }

    /// An instruction has been retired, and is about to run.
    pub fn step(&mut self, instruction: &Instruction, core: &impl Core) {
        self.finish_instruction(instruction.address, core);
        for incident in core.incidents() {
            self.pmu.iter_mut().for_each(|pmu| pmu.blame(&incident));
            self.finish_instruction(instruction.address, core);
        }
        let Some(pmu) = &mut self.pmu else { return };
        pmu.begin_record(instruction, core);
        let is_synthetic = self.is_synthetic;
        if self
            .ibs()
            .is_some_and(|ibs| ibs.step(instruction, core, is_synthetic))
        {
            self.raise_ibs();
        }
    }

    fn ibs(&mut self) -> Option<&mut Ibs> {
        self.pmu.as_mut()?.ibs.as_mut()
    }
}
