// SPDX-License-Identifier: GPL-2.0

//! One CPU: its totals, its clock, its PMU and the path of the counter interrupt.

use crate::activity::{Activity, Clock, Mode, Signal};
use crate::cpuid::{self, Patch};
use crate::effect::Effect;
use crate::machine::Machine;
use crate::noise::Noise;
use crate::pmu::{Pmu, Register};
use crate::siblings::{Thread, Usage};
use crate::smm::Smm;
use crate::tally::{Ledger, Notice};
use crate::transit::Transit;
use crate::trap::{Stage, Trap};
use crate::Fault;
use rpmu_control::{Health, Later, Tally};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

const X2APIC_LVTPC: u32 = 0x834;
/// In instructions, with room for KASAN.
const LONGEST_RELOAD: u64 = 2000;
const LINUX_PRIORITY: u32 = 0x10;
const LVT_MASKED: u32 = 1 << 16;
const LVT_DELIVERY: u32 = 7 << 8;
const LVT_FIXED: u32 = 0;
const LVT_NMI: u32 = 4 << 8;

/// The emulator's local APIC, and the memory beside it.
pub trait Apic {
    /// The performance counter entry, or `None` in x2APIC mode, where the model keeps it.
    fn lvtpc(&mut self) -> Option<u32>;
    /// Writes that entry.
    fn set_lvtpc(&mut self, value: u32);
    /// Writes the task priority register.
    fn set_priority(&mut self, value: u32);
    /// Sends an NMI.
    fn send_nmi(&mut self, apic_id: u32);
    /// Sends an ordinary interrupt.
    fn send_vector(&mut self, apic_id: u32, vector: u8);
    /// A quadword of physical memory, or all ones if there is none.
    fn read_physical(&mut self, address: u64) -> u64;
}

/// One CPU.
pub struct Cpu {
    index: usize,
    apic_id: u32,
    clock: Clock,
    ledger: Arc<Mutex<Ledger>>,
    /// By [`Mode`].
    pub(crate) totals: [Activity; 2],
    /// Lines that it has read from memory, and that go with its next instructions in user mode.
    pub(crate) lines: Activity,
    halted: Duration,
    /// Whether its events follow fixed rules, and not the simulation.
    pub(crate) is_synthetic: bool,
    pub(crate) cpuid: Vec<Patch>,
    pub(crate) pmu: Option<Pmu>,
    thread: Thread,
    smm: Option<Smm>,
    pub(crate) noise: Option<Noise>,
    pub(crate) health: Health,
    /// What a test wants LVTPC to become.
    pub(crate) new_lvtpc: Option<u32>,
    x2apic_lvtpc: u32,
    pub(crate) always_masks_lvtpc: bool,
    transit: Transit,
    /// The APIC's first extended entry, which is for IBS.
    ibs_entry: u32,
    /// When its interrupt arrives, in instructions.
    ibs_arrival: Option<u64>,
    pub(crate) interrupt_delay: u64,
    pub(crate) foreign_nmi: bool,
    pub(crate) set_after_status_read: u64,
    pub(crate) trap: Trap,
    /// When a reload that goes with the last `rdpmc` is over, in kernel instructions.
    reloaded_by: u64,
    pub(crate) hold_interrupts: bool,
    /// What the APIC has been told.
    holds_interrupts: bool,
}

impl Cpu {
    pub(crate) fn new(
        machine: &Machine,
        index: usize,
        thread: Thread,
        ledger: Arc<Mutex<Ledger>>,
    ) -> Self {
        Self {
            index,
            apic_id: machine.apic_id(index),
            clock: machine.clock(),
            ledger,
            totals: Default::default(),
            lines: Activity::default(),
            halted: Duration::ZERO,
            is_synthetic: true,
            cpuid: cpuid::patches(machine, index),
            pmu: Pmu::new(machine, index),
            thread,
            smm: machine
                .pmu_of(index)
                .is_some_and(|pmu| pmu.smm_freeze)
                .then(Smm::default),
            noise: None,
            health: Health::Working,
            new_lvtpc: None,
            x2apic_lvtpc: LVT_MASKED,
            always_masks_lvtpc: false,
            transit: Transit::default(),
            ibs_entry: LVT_MASKED,
            ibs_arrival: None,
            interrupt_delay: 0,
            foreign_nmi: false,
            set_after_status_read: 0,
            trap: Trap::default(),
            reloaded_by: 0,
            hold_interrupts: false,
            holds_interrupts: false,
        }
    }

    pub(crate) fn set_synthetic(&mut self, is_synthetic: bool) {
        self.is_synthetic = is_synthetic;
        self.pmu
            .iter_mut()
            .for_each(|pmu| pmu.is_synthetic = is_synthetic);
    }

    pub(crate) fn power_pmu_on(&mut self, machine: &Machine) {
        self.pmu = Pmu::new(machine, self.index);
        self.set_synthetic(self.is_synthetic);
    }

    pub(crate) fn lose_power(&mut self, machine: &Machine) {
        self.power_pmu_on(machine);
        self.thread.announce(Usage::default());
        self.smm.iter_mut().for_each(|smm| *smm = Smm::default());
        self.x2apic_lvtpc = LVT_MASKED;
        self.transit = Transit::default();
        (self.ibs_entry, self.ibs_arrival) = (LVT_MASKED, None);
    }

    /// Takes on the CPUID and the counters that it has in `machine`. Registers keep their values.
    pub(crate) fn become_part_of(&mut self, machine: &Machine) {
        self.cpuid = cpuid::patches(machine, self.index);
        if let Some((pmu, spec)) = self.pmu.as_mut().zip(machine.pmu_of(self.index)) {
            pmu.spec = spec.clone();
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    pub(crate) fn violation(&self, what: &str) {
        self.ledger()
            .violation(format!("CPU {}: {what}", self.index));
    }

    fn instructions(&self) -> u64 {
        self.totals.iter().map(|total| total.instructions).sum()
    }

    /// Fills in the cycles of what comes after the totals of `mode`.
    pub(crate) fn time(&self, mode: Mode, activity: &mut Activity) {
        activity.cycles = match self.is_synthetic {
            true => activity.synthetic_cycles(),
            false => {
                let (cycles, before) = (Effect::cycles(), self.totals[mode as usize].instructions);
                cycles.total(before + activity.instructions, &activity.outcomes)
                    - cycles.total(before, &Default::default())
            }
        };
    }

    /// Counts instructions that have run.
    pub fn retire(&mut self, mode: Mode, mut activity: Activity) {
        if activity == Activity::default() {
            return;
        }
        self.time(mode, &mut activity);
        if mode == Mode::User && activity.instructions != 0 {
            activity += std::mem::take(&mut self.lines);
        }
        let before = self.totals[mode as usize];
        self.totals[mode as usize] += activity;
        let Some(pmu) = self.pmu.as_mut() else {
            return;
        };
        pmu.ibs.iter_mut().for_each(|ibs| ibs.advance(&activity));
        let outcome = pmu.advance(mode, &before, &self.totals[mode as usize]);
        (0..outcome.overflows).for_each(|_| self.ledger().count(Tally::Overflows));
        outcome
            .unmodelled
            .iter()
            .for_each(|&code| self.ledger().notice(Notice::Unmodelled(code)));
        (0..outcome.interrupts).for_each(|_| self.raise());
        outcome
            .violations
            .iter()
            .for_each(|what| self.violation(what));
    }

    /// Runs plain instructions in system management mode. `None` if that is not modelled.
    pub(crate) fn system_management(&mut self, instructions: u64) -> Option<()> {
        if self.smm.as_mut()?.interrupt(instructions) {
            self.retire(Mode::Kernel, Activity::plain(instructions));
        }
        Some(())
    }

    /// Runs plain instructions in a transaction. `None` without TSX.
    pub(crate) fn transaction(&mut self, instructions: u64, aborts: bool) -> Option<()> {
        let checkpoint = self.pmu.as_mut()?.begin_transaction()?;
        self.retire(Mode::User, Activity::plain(instructions));
        self.pmu.as_mut()?.end_transaction(checkpoint, aborts);
        Some(())
    }

    /// The CPU enters a guest of its own, or leaves it.
    pub fn set_in_guest(&mut self, in_guest: bool) {
        self.pmu
            .iter_mut()
            .for_each(|pmu| pmu.svm.in_guest = in_guest);
    }

    /// The CPU takes a debug exception.
    pub fn debug_exception(&mut self) {
        self.pmu.iter_mut().for_each(Pmu::debug_exception);
    }

    /// Lets time pass in halt, where the TSC runs and no counter does.
    pub fn rest(&mut self, time: Duration) {
        self.halted += time;
    }

    /// The time stamp counter.
    pub fn tsc(&self) -> u64 {
        self.total(Signal::RefCycles) + self.halted.as_micros() as u64 * self.clock.tsc_mhz
    }

    /// In both modes.
    fn total(&self, signal: Signal) -> u64 {
        self.totals
            .iter()
            .map(|total| signal.total(total, self.clock))
            .sum()
    }

    pub(crate) fn raise(&mut self) {
        // On Intel, an overflow joins the interrupt that is under way, and cannot trail its handler.
        let joins = self.pmu.as_ref().is_some_and(Pmu::masks_lvtpc) && self.transit.is_busy();
        let noise = self.noise.as_mut().filter(|_| !joins);
        // A test can delay one behind a handler, but Intel's one line cannot have two on their way.
        let is_second = joins && self.transit.next_arrival().is_some();
        let delay = self.interrupt_delay * u64::from(!is_second) + noise.map_or(0, Noise::delay);
        self.transit.raise(self.instructions() + delay);
    }

    pub(crate) fn raise_ibs(&mut self) {
        let delay = self.interrupt_delay + self.noise.as_mut().map_or(0, Noise::skid);
        self.ibs_arrival = Some(self.instructions() + delay);
    }

    pub(crate) fn access_ibs_entry(&mut self, write: Option<u32>) -> Option<u32> {
        self.pmu.as_ref()?.ibs.as_ref()?;
        self.ibs_entry = write.unwrap_or(self.ibs_entry);
        Some(self.ibs_entry)
    }

    /// Takes an SMI if noise has one due. Counters that cannot be frozen see it as kernel code.
    fn take_noisy_smi(&mut self) {
        let now = self.instructions();
        let Some(length) = self.noise.as_mut().and_then(|noise| noise.take_smi(now)) else {
            return;
        };
        if self.system_management(length).is_none() {
            self.retire(Mode::Kernel, Activity::plain(length));
        }
    }

    fn kernel_instructions(&self) -> u64 {
        self.totals[Mode::Kernel as usize].instructions
    }

    /// Makes a counter overflow without raising its interrupt. Returns whether one has.
    fn overflow_quietly(&mut self) -> bool {
        let Some(instructions) = self.pmu.as_ref().and_then(Pmu::nearest_overflow) else {
            return false;
        };
        let transit = std::mem::take(&mut self.transit);
        self.retire(Mode::User, Activity::plain(instructions));
        self.transit = transit;
        true
    }

    pub(crate) fn set_trap(&mut self, later: Later, delay: u64) {
        if self.trap.is_waiting() {
            return;
        }
        self.trap = Trap::new(self.kernel_instructions(), delay);
        if matches!(later, Later::Both | Later::BothOutsideReloads) {
            self.trap.avoids_reloads = later != Later::Both;
            self.trap.stage = Stage::Overflow;
        } else if self.overflow_quietly() {
            (self.trap.stage, self.trap.overflowed) = (Stage::Interrupt, Some(Instant::now()));
            if later == Later::Echo {
                self.raise();
            }
        }
    }

    fn spring_trap(&mut self) {
        if !self.trap.is_waiting() || self.kernel_instructions() < self.trap.due {
            return;
        }
        if self.trap.stage == Stage::Overflow {
            if self.trap.avoids_reloads && self.kernel_instructions() < self.reloaded_by {
                self.trap.due = self.reloaded_by;
                return;
            }
            self.trap.overflowed = self.overflow_quietly().then(Instant::now);
        }
        self.trap.stage = Stage::Done;
        if let Some(overflowed) = self.trap.overflowed {
            self.trap.stage = Stage::Sent;
            self.transit.raise_first(overflowed);
        }
    }

    /// The CPU has taken an interrupt, with `uncounted` kernel instructions yet to be retired.
    pub fn interrupted(&mut self, address: u64, uncounted: u64) {
        let now = self.kernel_instructions() + uncounted;
        self.trap.interrupted(address, now);
    }

    /// Adds to a machine-wide tally.
    pub fn tally(&self, tally: Tally, count: u64) {
        self.ledger().add(tally, count);
    }

    /// The CPU is about to halt, so delays that are measured in instructions end now.
    pub fn halt(&mut self) {
        self.transit.hurry();
        self.ibs_arrival = self.ibs_arrival.and(Some(0));
        self.trap.due = 0;
        self.hold_interrupts = false;
    }

    /// The CPU waits by the clock, as AMD's driver does for a late NMI. The microseconds that outlast
    /// one on silicon are few instructions here, so it arrives now. Returns whether there is one.
    pub fn wait(&mut self) -> bool {
        self.transit.arrive_now()
    }

    /// Hands the interrupts that have arrived to the APIC.
    pub fn deliver(&mut self, apic: &mut impl Apic) {
        if self.holds_interrupts != self.hold_interrupts {
            self.holds_interrupts = self.hold_interrupts;
            apic.set_priority(if self.hold_interrupts {
                0xf0
            } else {
                LINUX_PRIORITY
            });
        }
        match self.new_lvtpc.take() {
            None => {}
            Some(entry) if apic.lvtpc().is_some() => apic.set_lvtpc(entry),
            Some(entry) => self.x2apic_lvtpc = entry,
        }
        self.take_noisy_smi();
        let read = |address| apic.read_physical(address);
        if self.pmu.as_mut().is_some_and(|pmu| pmu.put_out_trace(read)) {
            self.raise();
        }
        self.spring_trap();
        if std::mem::take(&mut self.foreign_nmi) {
            apic.send_nmi(self.apic_id);
        }
        let now = self.instructions();
        if self.ibs_arrival.take_if(|due| *due <= now).is_some()
            && self.ibs_entry & (LVT_MASKED | LVT_DELIVERY) == LVT_NMI
        {
            self.ledger().count(Tally::Interrupts);
            apic.send_nmi(self.apic_id);
        }
        for _ in 0..self.transit.take_overdue(now) {
            self.ledger().count(Tally::OverdueInterrupts);
        }
        while self.transit.take_arrival(now) {
            self.pmu.iter_mut().for_each(Pmu::freeze_branches);
            let mapped = apic.lvtpc();
            let entry = mapped.unwrap_or(self.x2apic_lvtpc);
            // The APIC does not remember an interrupt for a masked entry.
            if ![LVT_NMI, LVT_FIXED].contains(&(entry & (LVT_MASKED | LVT_DELIVERY))) {
                continue;
            }
            if self.always_masks_lvtpc || self.pmu.as_ref().is_some_and(Pmu::masks_lvtpc) {
                match mapped {
                    Some(_) => apic.set_lvtpc(entry | LVT_MASKED),
                    None => self.x2apic_lvtpc |= LVT_MASKED,
                }
            }
            self.ledger().count(Tally::Interrupts);
            match entry & LVT_DELIVERY {
                LVT_NMI => apic.send_nmi(self.apic_id),
                _ => apic.send_vector(self.apic_id, entry as u8),
            }
        }
    }

    /// How many instructions can run in `mode` before the model must look again.
    pub fn headroom(&self, mode: Mode) -> u64 {
        let overflow = self.pmu.as_ref().map_or(u64::MAX, |pmu| pmu.headroom(mode));
        let [arrival, ibs] = [self.transit.next_arrival(), self.ibs_arrival]
            .map(|at| Some(at?.saturating_sub(self.instructions())));
        let trap = (mode == Mode::Kernel && self.trap.is_waiting())
            .then(|| self.trap.due.saturating_sub(self.kernel_instructions()));
        [arrival, ibs, trap]
            .into_iter()
            .flatten()
            .fold(overflow, u64::min)
    }

    /// For how many cycles it can stall in `mode` before the model must look again.
    pub fn patience(&self, mode: Mode) -> u64 {
        self.pmu.as_ref().map_or(u64::MAX, |pmu| pmu.patience(mode))
    }

    /// Whether the emulator must run the caches and the branch predictor.
    pub fn needs_simulation(&self) -> bool {
        self.pmu.as_ref().is_some_and(Pmu::needs_simulation)
    }

    /// `None` if the register is not the model's.
    pub(crate) fn rdmsr(&mut self, msr: u32) -> Option<Result<u64, Fault>> {
        if msr == X2APIC_LVTPC {
            return Some(Ok(self.x2apic_lvtpc.into()));
        }
        let (cycles, reference) = (self.total(Signal::Cycles), self.total(Signal::RefCycles));
        let Some(result) = self.access(msr, None) else {
            return self.smm.as_ref()?.rdmsr(msr, cycles, reference).map(Ok);
        };
        let pmu = self.pmu.as_mut()?;
        if pmu.register(msr) == Some(Register::Status) && self.set_after_status_read != 0 {
            pmu.status |= std::mem::take(&mut self.set_after_status_read);
            self.raise();
        }
        Some(result)
    }

    /// `None` if the register is not the model's.
    pub(crate) fn wrmsr(&mut self, msr: u32, value: u64) -> Option<Result<(), Fault>> {
        if msr == X2APIC_LVTPC {
            self.ledger().count(Tally::LvtpcWrites);
            self.x2apic_lvtpc = value as u32;
            return Some(Ok(()));
        }
        self.smm.iter_mut().for_each(|smm| smm.wrmsr(msr, value));
        self.pmu.as_mut()?.svm.wrmsr(msr, value);
        let result = self.access(msr, Some(value))?;
        if let Some(usage) = self.pmu.as_ref()?.usage() {
            let corrupted = self.thread.announce(usage);
            if corrupted != 0 {
                self.violation(&format!(
                    "counters {corrupted:#b} leak between the two threads"
                ));
            }
        }
        Some(result.map(drop))
    }

    fn access(&mut self, msr: u32, write: Option<u64>) -> Option<Result<u64, Fault>> {
        let pmu = self.pmu.as_mut()?;
        let register = pmu.register(msr)?;
        let result = match (self.health, write) {
            (Health::Deaf, _) => Ok(0),
            (Health::Faulting, _) => Err(Fault),
            (Health::NoExtraRegisters, _) if matches!(register, Register::Extra(_)) => Err(Fault),
            (Health::OnlyCounters, _) if register.is_optional() => Err(Fault),
            (Health::DeafBranchRecords, _) if register.is_branch_record() => Ok(0),
            (_, None) => pmu.read(register),
            (_, Some(value)) => pmu.write(register, value).map(|()| 0),
        };
        self.ledger().count_msr(msr, write.is_some());
        if result.is_err() && self.health == Health::Working && register != Register::Foreign {
            self.violation(&match write {
                Some(value) => format!("wrmsr {msr:#x} of {value:#x} faults"),
                None => format!("rdmsr {msr:#x} faults"),
            });
        }
        Some(result)
    }

    /// Reads a counter. A program may ask for any, but the kernel must know which there are.
    pub fn rdpmc(&mut self, mode: Mode, index: u32) -> Result<u64, Fault> {
        self.ledger().count(Tally::Rdpmcs);
        self.reloaded_by = self.kernel_instructions() + LONGEST_RELOAD;
        let pmu = self.pmu.as_mut().ok_or(Fault)?;
        let result = pmu.run_rdpmc(mode, index);
        if result.is_err() && mode == Mode::Kernel {
            self.violation(&format!("rdpmc {index:#x} faults"));
        } else if pmu.is_corrupt(index) {
            self.violation(&format!(
                "counter {index} is read after TSX force-abort has ended"
            ));
        }
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::shipped;

    struct TestApic {
        lvtpc: Option<u32>,
        nmis: u32,
    }

    impl Apic for TestApic {
        fn lvtpc(&mut self) -> Option<u32> {
            self.lvtpc
        }

        fn set_lvtpc(&mut self, value: u32) {
            self.lvtpc = Some(value);
        }

        fn set_priority(&mut self, _: u32) {}

        fn send_nmi(&mut self, _: u32) {
            self.nmis += 1;
        }

        fn send_vector(&mut self, _: u32, _: u8) {}

        fn read_physical(&mut self, _: u64) -> u64 {
            u64::MAX
        }
    }

    fn cpu(machine: &str) -> Cpu {
        Cpu::new(&shipped(machine), 0, Thread::default(), Arc::default())
    }

    #[test]
    fn intel_masks_the_interrupt_and_loses_the_next_but_amd_does_not() {
        for lvtpc in [Some(LVT_NMI), None] {
            for (machine, nmis) in [("skx-2s", 1), ("zen4", 2)] {
                let (mut cpu, mut apic) = (cpu(machine), TestApic { lvtpc, nmis: 0 });
                cpu.wrmsr(X2APIC_LVTPC, LVT_NMI.into());
                cpu.raise();
                cpu.raise();
                cpu.deliver(&mut apic);
                apic.lvtpc = lvtpc;
                cpu.wrmsr(X2APIC_LVTPC, LVT_NMI.into());
                cpu.deliver(&mut apic);
                assert_eq!(apic.nmis, nmis, "{machine}");
            }
        }
    }

    #[test]
    fn a_delayed_interrupt_arrives_on_time() {
        let (mut cpu, mut apic) = (
            cpu("zen4"),
            TestApic {
                lvtpc: Some(LVT_NMI),
                nmis: 0,
            },
        );
        cpu.interrupt_delay = 100;
        cpu.raise();
        cpu.retire(Mode::Kernel, Activity::plain(99));
        cpu.deliver(&mut apic);
        assert_eq!((apic.nmis, cpu.headroom(Mode::User)), (0, 1));
        cpu.retire(Mode::User, Activity::plain(1));
        cpu.deliver(&mut apic);
        assert_eq!(apic.nmis, 1);
    }

    #[test]
    fn noise_delays_interrupts_and_adds_smis_to_the_kernels_count() {
        let mut cpu = cpu("zen4");
        let mut apic = TestApic {
            lvtpc: Some(LVT_NMI),
            nmis: 0,
        };
        cpu.noise = Some(Noise::new(&mut fastrand::Rng::with_seed(1)));
        cpu.raise();
        cpu.deliver(&mut apic);
        assert_eq!(apic.nmis, 0);
        cpu.retire(Mode::User, Activity::plain(20_000_000));
        cpu.deliver(&mut apic);
        assert_eq!(apic.nmis, 1);
        assert!(cpu.kernel_instructions() >= 10_000);
    }

    #[test]
    fn the_tsc_runs_in_halt_and_at_its_own_frequency() {
        let mut cpu = cpu("skx-2s");
        cpu.retire(Mode::User, Activity::plain(3000));
        cpu.rest(Duration::from_micros(2));
        assert_eq!(cpu.tsc(), 3 * 2400);
    }

    #[test]
    fn a_faulting_access_is_a_violation() {
        let mut cpu = cpu("zen4");
        assert_eq!(cpu.wrmsr(0xc000_0300, 1), Some(Err(Fault)));
        assert_eq!(
            cpu.ledger().violations,
            ["CPU 0: wrmsr 0xc0000300 of 0x1 faults"]
        );
        assert_eq!(cpu.ledger().get_msr(0xc000_0300, true), 1);
    }
}
