// SPDX-License-Identifier: GPL-2.0

//! A running machine.

use crate::cpu::Cpu;
use crate::cpuid::{self, Patch};
use crate::machine::Machine;
use crate::pci::Address;
use crate::tally::Ledger;
use crate::uncore::Uncore;
use crate::Fault;
use rpmu_control::Tally;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, RwLock};

/// A running machine. Each CPU's thread may use it at any time.
pub struct System {
    pub(crate) machine: Machine,
    cpus: Vec<Mutex<Cpu>>,
    uncore: Uncore,
    pub(crate) cpuid: RwLock<Vec<Patch>>,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    pub(crate) model_tsc: AtomicBool,
}

impl System {
    /// Powers `machine` on.
    pub fn new(machine: Machine) -> Self {
        let ledger = Arc::<Mutex<Ledger>>::default();
        let cpu = |index| Mutex::new(Cpu::new(&machine, index, ledger.clone()));
        Self {
            cpus: (0..machine.cpu_count()).map(cpu).collect(),
            uncore: Uncore::new(&machine),
            cpuid: RwLock::new(cpuid::patches(&machine)),
            model_tsc: AtomicBool::new(false),
            ledger,
            machine,
        }
    }

    /// The number of CPUs.
    pub fn cpu_count(&self) -> usize {
        self.cpus.len()
    }

    /// Locks a CPU. Hold one at a time.
    pub fn cpu(&self, index: usize) -> MutexGuard<'_, Cpu> {
        self.cpus[index].lock().unwrap()
    }

    pub(crate) fn each_cpu(&self, mut action: impl FnMut(&mut Cpu)) {
        (0..self.cpus.len()).for_each(|index| action(&mut self.cpu(index)));
    }

    /// Puts the registers back to their power-on values, as suspend to RAM does.
    pub fn lose_power(&self) {
        self.ledger.lock().unwrap().count(Tally::PowerLosses);
        self.each_cpu(|cpu| cpu.lose_power(&self.machine));
    }

    /// `None` if the register is not the model's.
    pub fn rdmsr(&self, cpu: usize, msr: u32) -> Option<Result<u64, Fault>> {
        match self.uncore.msrs.get(&(self.machine.socket_of(cpu), msr)) {
            Some(&value) => Some(Ok(value)),
            None => self.cpu(cpu).rdmsr(msr),
        }
    }

    /// `None` if the register is not the model's.
    pub fn wrmsr(&self, cpu: usize, msr: u32, value: u64) -> Option<Result<(), Fault>> {
        self.cpu(cpu).wrmsr(msr, value)
    }

    /// The bits of eax, ebx, ecx and edx that the model decides for a leaf, and their values.
    pub fn cpuid(&self, leaf: u32, subleaf: u32) -> [(u32, u32); 4] {
        let mut answer = [(0, 0); 4];
        for patch in self
            .cpuid
            .read()
            .unwrap()
            .iter()
            .filter(|p| p.applies(leaf, subleaf))
        {
            let (mask, value) = &mut answer[patch.register];
            *mask |= patch.mask;
            *value = (*value & !patch.mask) | patch.value;
        }
        answer
    }

    /// Whether programs read the model's TSC.
    pub fn answers_rdtsc(&self) -> bool {
        self.model_tsc.load(Ordering::Relaxed)
    }

    /// Whether configuration space needs watching.
    pub fn has_pci(&self) -> bool {
        !self.uncore.pci.is_empty()
    }

    /// `None` if the function is not the model's.
    pub fn read_config(&self, address: Address) -> Option<u32> {
        self.uncore.pci.read(address)
    }

    /// The violations since the last call.
    pub fn take_violations(&self) -> Vec<String> {
        std::mem::take(&mut self.ledger.lock().unwrap().violations)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::{shipped, shipped_text};

    fn config(system: &System, physical: u64) -> Option<u32> {
        system.read_config(Address::from_physical(physical).unwrap())
    }

    #[test]
    fn skylake_shows_its_buses_and_links() {
        let system = System::new(shipped("skx-2s"));
        assert_eq!(system.rdmsr(0, 0x300), Some(Ok(0x8000_0000_5d3a_1700)));
        assert_eq!(system.rdmsr(1, 0x300), Some(Ok(0x8000_0000_d7ae_8580)));
        assert_eq!(config(&system, 0xb804_00c0), Some(1));
        assert_eq!(config(&system, 0xb5d7_0094), Some(0x0001_0100));
        assert_eq!(config(&system, 0xb5d7_0120), Some(0x10));
    }

    #[test]
    fn raw_overrides_win() {
        let text = shipped_text("skx-2s")
            + "[override]
               cpuid = [{ leaf = 0xa, ebx = 4 }]
               msr = [{ socket = 1, address = 0x300, value = '0xffffffffffffffff' }]
               pci = [{ bus = 0x5d, device = 0x0e, function = 0, offset = 0x94, value = 7 }]";
        let system = System::new(Machine::parse(&text).unwrap());
        assert_eq!(system.cpuid(0xa, 0)[1], (u32::MAX, 4));
        assert_eq!(system.rdmsr(0, 0x300), Some(Ok(0x8000_0000_5d3a_1700)));
        assert_eq!(system.rdmsr(1, 0x300), Some(Ok(u64::MAX)));
        assert_eq!(config(&system, 0xb5d7_0094), Some(7));
    }
}
