// SPDX-License-Identifier: GPL-2.0

//! A running machine.

use crate::activity::Mode;
use crate::cpu::Cpu;
use crate::cpuid;
use crate::journal::Step;
use crate::machine::Machine;
use crate::noise::Noise;
use crate::pci::Address;
use crate::siblings::Thread;
use crate::simulation::Hierarchy;
use crate::tally::{Ledger, Notice};
use crate::uncore::{is_mapped, zen::shared_counter, Uncore};
use crate::Fault;
use rpmu_control::Tally;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

/// A running machine. Each CPU's thread may use it at any time.
pub struct System {
    pub(crate) machine: Machine,
    cpus: Vec<Mutex<Cpu>>,
    uncore: Mutex<Uncore>,
    /// What the CPUs' caches share.
    pub hierarchy: Hierarchy,
    has_pci: bool,
    is_noisy: bool,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    pub(crate) model_tsc: AtomicBool,
    pub(crate) journal: Option<Mutex<Vec<Step>>>,
}

impl System {
    /// Powers `machine` on, with synthetic events.
    pub fn new(machine: Machine) -> Self {
        let ledger = Arc::<Mutex<Ledger>>::default();
        let cpu = |(index, thread)| Mutex::new(Cpu::new(&machine, index, thread, ledger.clone()));
        let mut uncore = Uncore::new(&machine, ledger.clone());
        Self {
            cpus: Thread::all(&machine).enumerate().map(cpu).collect(),
            has_pci: !uncore.pci().is_empty(),
            hierarchy: Hierarchy::new(&machine),
            is_noisy: false,
            uncore: Mutex::new(uncore),
            model_tsc: AtomicBool::new(false),
            journal: None,
            ledger,
            machine,
        }
    }

    fn note(&self, step: impl FnOnce() -> Step) {
        if let Some(journal) = &self.journal {
            let step = step();
            journal.lock().unwrap().push(step);
        }
    }

    pub(crate) fn note_totals(&self, cpu: usize) {
        self.note(|| Step::Run(cpu, self.cpu(cpu).totals.into()));
    }

    /// Has it stand in for silicon, which is not exact and cannot be steered.
    pub fn with_noise(self, seed: u64) -> Self {
        let mut seeds = fastrand::Rng::with_seed(seed);
        self.each_cpu(|cpu| cpu.noise = Some(Noise::new(&mut seeds)));
        Self {
            is_noisy: true,
            ..self
        }
    }

    /// Has all events follow fixed rules, or else the caches and the branch predictor. Returns which it was.
    pub fn set_synthetic(&self, is_synthetic: bool) -> bool {
        let before = self.cpu(0).is_synthetic;
        self.each_cpu(|cpu| cpu.set_synthetic(is_synthetic));
        self.ledger.lock().unwrap().gives_notices = !is_synthetic;
        before
    }

    /// Whether it stands in for silicon.
    pub fn is_noisy(&self) -> bool {
        self.is_noisy
    }

    /// The number of CPUs.
    pub fn cpu_count(&self) -> usize {
        self.cpus.len()
    }

    /// Locks a CPU. Hold one at a time.
    pub fn cpu(&self, index: usize) -> MutexGuard<'_, Cpu> {
        self.cpus[index].lock().unwrap()
    }

    pub(crate) fn uncore(&self) -> MutexGuard<'_, Uncore> {
        self.uncore.lock().unwrap()
    }

    pub(crate) fn each_cpu(&self, mut action: impl FnMut(&mut Cpu)) {
        (0..self.cpus.len()).for_each(|index| action(&mut self.cpu(index)));
    }

    /// Puts the registers back to their power-on values, as suspend to RAM does.
    pub fn lose_power(&self) {
        self.note(|| Step::PowerLoss);
        self.ledger.lock().unwrap().count(Tally::PowerLosses);
        self.each_cpu(|cpu| cpu.lose_power(&self.machine));
        self.uncore().lose_power();
    }

    /// The quadwords that physical memory must hold when power comes on, by their addresses.
    pub fn memory(&self) -> Vec<(u64, u64)> {
        self.uncore().memory()
    }

    /// `None` if the register is not the model's.
    pub fn rdmsr(&self, cpu: usize, msr: u32) -> Option<Result<u64, Fault>> {
        let shared = self.uncore().rdmsr(self.machine.socket_of(cpu), msr);
        shared.map(Ok).or_else(|| self.cpu(cpu).rdmsr(msr))
    }

    /// `None` if the register is not the model's.
    pub fn wrmsr(&self, cpu: usize, msr: u32, value: u64) -> Option<Result<(), Fault>> {
        self.note_totals(cpu);
        self.note(|| Step::Msr(cpu, msr, value));
        let shared = self.uncore().wrmsr(self.machine.socket_of(cpu), msr, value);
        shared.or_else(|| self.cpu(cpu).wrmsr(msr, value))
    }

    /// Reads a counter of the core, or of AMD's data fabric or L3.
    pub fn rdpmc(&self, cpu: usize, mode: Mode, index: u32) -> Result<u64, Fault> {
        let msr = shared_counter(&self.machine, index);
        let shared = msr.and_then(|msr| self.uncore().rdmsr(self.machine.socket_of(cpu), msr));
        shared.map_or_else(|| self.cpu(cpu).rdpmc(mode, index), Ok)
    }

    /// The bits of eax, ebx, ecx and edx that the model decides for a leaf, and their values.
    pub fn cpuid(&self, cpu: usize, mode: Mode, leaf: u32, subleaf: u32) -> [(u32, u32); 4] {
        cpuid::answer(&self.cpu(cpu).cpuid, mode, leaf, subleaf)
    }

    /// Whether the APIC has an entry for IBS.
    pub fn has_ibs(&self) -> bool {
        self.machine.pmu_of(0).is_some_and(|pmu| pmu.ibs)
    }

    /// That entry, which QEMU lacks, after `write` if there is one. `None` without IBS.
    pub fn access_ibs_entry(&self, cpu: usize, write: Option<u32>) -> Option<u32> {
        if let Some(value) = write {
            self.note(|| Step::IbsEntry(cpu, value));
        }
        self.cpu(cpu).access_ibs_entry(write)
    }

    /// Whether programs read the model's TSC.
    pub fn answers_rdtsc(&self) -> bool {
        self.model_tsc.load(Ordering::Relaxed)
    }

    /// Whether anything but the cores has counters.
    pub fn has_uncore(&self) -> bool {
        self.machine.cpu.uncore.is_some()
    }

    /// Whether configuration space and other devices' memory need watching.
    pub fn has_pci(&self) -> bool {
        self.has_pci
    }

    /// `None` if the function is not the model's.
    pub fn read_config(&self, address: Address) -> Option<u32> {
        self.uncore().read_config(address)
    }

    /// `None` if the function is not the model's.
    pub fn write_config(&self, address: Address, value: u32) -> Option<()> {
        self.uncore().write_config(address, value)?;
        self.note(|| Step::Config(address, value));
        Some(())
    }

    /// What a load from physical memory gives, in as many of the low bytes as it has. `None` if
    /// no register of the model's is there.
    pub fn load(&self, physical: u64) -> Option<u64> {
        match Address::from_physical(physical) {
            Some(address) => self.read_config(address).map(u64::from),
            None if is_mapped(physical) => self.uncore().load(physical),
            None => None,
        }
    }

    /// `None` if no register of the model's is there.
    pub fn store(&self, physical: u64, value: u64) -> Option<()> {
        match Address::from_physical(physical) {
            Some(address) => self.write_config(address, value as u32),
            None if is_mapped(physical) => {
                self.note(|| Step::Store(physical, value));
                self.uncore().store(physical, value)
            }
            None => None,
        }
    }

    /// A CPU writes a cache line straight to memory, or reads one from there.
    pub fn stream_line(&self, cpu: usize, physical: u64, is_store: bool) {
        let Some(home) = self.machine.socket_of_memory(physical) else {
            return;
        };
        let socket = self.machine.socket_of(cpu);
        self.uncore().carry_line([socket, home], physical, is_store);
        match (is_store, home == socket) {
            (true, _) => {}
            (false, true) => self.cpu(cpu).lines.local_lines += 1,
            (false, false) => self.cpu(cpu).lines.remote_lines += 1,
        }
    }

    /// The violations since the last call, and the events counted for the first time that are made up or missing.
    pub fn take_findings(&self) -> (Vec<String>, Vec<Notice>) {
        let ledger = &mut *self.ledger.lock().unwrap();
        (
            std::mem::take(&mut ledger.violations),
            std::mem::take(&mut ledger.notices),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::shipped_text;

    #[test]
    fn each_kind_of_core_has_its_own_leaves_and_registers() {
        let system = System::new(crate::machine::shipped("lnl"));
        let leaf = |cpu, leaf, subleaf| system.cpuid(cpu, Mode::User, leaf, subleaf).map(|r| r.1);
        assert_eq!(leaf(1, 0xa, 0), leaf(2, 0xa, 0));
        assert_eq!(leaf(1, 0x23, 1)[..2], [0x3ff, 0xf]);
        assert_eq!(leaf(2, 0x23, 1)[..2], [0xff, 0x77]);
        assert_eq!(leaf(1, 0x23, 2), [0; 4]);
        assert_eq!(leaf(2, 0x23, 2), [0xfc, 3, 0xfe, 3]);
        // General counter 9, and fixed counters 3 and 4.
        let has = |cpu| [0x1924, 0x198c, 0x1990].map(|msr| system.rdmsr(cpu, msr) == Some(Ok(0)));
        assert_eq!(
            [has(1), has(2)],
            [[true, true, false], [false, false, true]]
        );
    }

    #[test]
    fn raw_overrides_win() {
        let text = shipped_text("skx-2s")
            + "[override]
               cpuid = [{ leaf = 0xa, ebx = 4 }, { leaf = 1, eax = 7, ecx = 6, mask = [0, 0, 3, 0] }]
               msr = [{ socket = 1, address = 0x345, value = 9 }]";
        let system = System::new(Machine::parse(&text).unwrap());
        assert_eq!(system.cpuid(0, Mode::User, 0xa, 0)[1], (u32::MAX, 4));
        // PDCM, and the 64-bit debug store.
        let own = (1 << 15) | (1 << 2);
        assert_eq!(
            system.cpuid(0, Mode::User, 1, 0)[..3],
            [(0, 0), (0, 0), (own | 3, own | 2)]
        );
        assert_eq!(system.rdmsr(0, 0x345), Some(Ok(0x33c5)));
        assert_eq!(system.rdmsr(1, 0x345), Some(Ok(9)));
    }
}
