// SPDX-License-Identifier: GPL-2.0

//! Carries out the requests of tests.

use crate::activity::{Activity, Mode};
use crate::cpuid::Patch;
use crate::pci::Address;
use crate::system::System;
use crate::uncore::{self, Uncore};
use rpmu_control::{Flow, Health, Later, Op, Running, Spoil, Tally, Trace};
use std::sync::atomic::Ordering;
use std::time::Duration;

/// Keeps the running totals far from wrapping.
const MAX_STEP: u64 = 1 << 47;
const LONGEST_STALL_MS: u64 = 1000;

impl System {
    /// Carries out a request from CPU `this`, or refuses it.
    pub fn control(&self, this: usize, op: Op, [a, b, c]: [u64; 3]) -> Option<u64> {
        let named_cpu = || ((a as usize) < self.cpu_count()).then(|| self.cpu(a as usize));
        match op {
            // Tests must do as on silicon, but are still judged by the violations.
            _ if self.is_noisy() && !matches!(op, Op::Tally | Op::Synthetic) => return None,
            // The emulator has the memory and the blocks.
            Op::Hello | Op::ReadMapped | Op::TakeBlocks => {}
            Op::Synthetic => return Some(self.set_synthetic(a != 0).into()),
            Op::TrueCount => return Some(self.cpu(this).totals[usize::from(a != 0)].instructions),
            Op::AllKernelInstructions => {
                let own = |cpu| self.cpu(cpu).totals[Mode::Kernel as usize].instructions;
                return Some((0..self.cpu_count()).map(own).sum());
            }
            Op::Overflow if b > MAX_STEP => return None,
            Op::Overflow => self.cpu(this).set_trap(Later::from_number(a)?, b),
            Op::HoldInterrupts => self.cpu(this).hold_interrupts = a != 0,
            Op::MaskLvtpc => self.cpu(this).always_masks_lvtpc = a != 0,
            Op::Stall => std::thread::sleep(Duration::from_millis(a.min(LONGEST_STALL_MS))),
            Op::Trace => return Some(self.cpu(this).trap.trace(Trace::from_number(a)?)),
            Op::Counted => {
                let counted = |cpu| {
                    let cpu = self.cpu(cpu);
                    let pmu = cpu.pmu.as_ref()?;
                    let all = if c == 0 { &pmu.counted } else { &pmu.forgotten };
                    all.get(&(a, b)).copied()
                };
                return Some(
                    (0..self.cpu_count())
                        .filter_map(counted)
                        .fold(0, u64::wrapping_add),
                );
            }
            Op::Retire | Op::DelayInterrupt if a.max(b) > MAX_STEP => return None,
            Op::Retire => {
                let mut cpu = self.cpu(this);
                cpu.interrupt_delay += b;
                cpu.retire(Mode::User, Activity::plain(a));
                cpu.interrupt_delay -= b;
            }
            Op::OverflowNow => {
                let mut cpu = self.cpu(this);
                let instructions = cpu.pmu.as_ref()?.nearest_overflow()?;
                cpu.retire(Mode::User, Activity::plain(instructions));
            }
            Op::Smi | Op::Transaction if a > MAX_STEP => return None,
            Op::Smi => self.cpu(this).system_management(a)?,
            Op::Transaction => self.cpu(this).transaction(a, b != 0)?,
            Op::SetLvtpc => self.cpu(this).new_lvtpc = Some(a as u32),
            Op::Tally => return Some(self.ledger.lock().unwrap().get(Tally::from_number(a)?)),
            Op::MsrTally => return Some(self.ledger.lock().unwrap().get_msr(a as u32, b != 0)),
            Op::Peek => {
                let cpu = named_cpu()?;
                let pmu = cpu.pmu.as_ref()?;
                return pmu.read(pmu.register(b as u32)?).ok();
            }
            Op::Poke => {
                let mut cpu = named_cpu()?;
                let pmu = cpu.pmu.as_mut()?;
                pmu.write(pmu.register(b as u32)?, c).ok()?;
            }
            Op::SetStatus => {
                let mut cpu = self.cpu(this);
                cpu.pmu.as_mut().filter(|pmu| pmu.has_status())?.status |= a;
                if b != 0 {
                    cpu.raise();
                }
            }
            Op::SetStatusAfterRead => self.cpu(this).set_after_status_read = a,
            Op::SpoilRecord => {
                self.cpu(this).pmu.as_mut()?.pebs.as_mut()?.spoil = Some(Spoil::from_number(a)?);
            }
            Op::StickStatus => self.cpu(this).pmu.as_mut()?.stuck = a,
            Op::DelayInterrupt => self.cpu(this).interrupt_delay = a,
            Op::ForeignNmi => self.cpu(this).foreign_nmi = true,
            Op::SetHealth => {
                let health = Health::from_number(a)?;
                self.each_cpu(|cpu| cpu.health = health);
            }
            Op::SetCounters => {
                let mut spec = self.machine.pmu_of(this)?.clone();
                if self.machine.kind_of(this).is_some() || a > spec.counters as u64 {
                    return None;
                }
                (spec.counters, spec.counter_mask) = (a as usize, None);
                let machine = self.machine.with_pmu(spec);
                self.each_cpu(|cpu| cpu.become_part_of(&machine));
            }
            Op::SetOwnCounters => {
                let spec = self.machine.pmu_of(this)?.with_registers(a, b)?;
                self.cpu(this).power_pmu_on(&self.machine.with_pmu(spec));
            }
            Op::SetCpuid | Op::SetOwnCpuid if b > 3 => return None,
            Op::SetCpuid | Op::SetOwnCpuid => {
                let patch =
                    Patch::whole(a as u32, b as usize, c as u32).of_subleaf((a >> 32) as u32);
                match op {
                    Op::SetCpuid => self.each_cpu(|cpu| cpu.cpuid.push(patch)),
                    _ => self.cpu(this).cpuid.push(patch),
                }
            }
            Op::RestoreCpuid => self.each_cpu(|cpu| cpu.become_part_of(&self.machine)),
            Op::ModelTsc => self.model_tsc.store(a != 0, Ordering::Relaxed),
            Op::Frequency => {
                let clock = self.machine.clock();
                return Some(if a == 0 {
                    clock.tsc_mhz
                } else {
                    clock.core_mhz
                });
            }
            Op::StopTraffic => self.uncore().set_flowing(a == 0),
            Op::AddTraffic | Op::AddTrafficBetweenHalves if a > MAX_STEP => return None,
            Op::AddTraffic => self.uncore().add_traffic(Duration::from_micros(a)),
            Op::AddTrafficBetweenHalves => self.uncore().between_halves = Duration::from_micros(a),
            Op::LinkRate => {
                let (link, flow) = (b.try_into().ok()?, Flow::from_number(c)?);
                return uncore::link_rate(&self.machine, a as usize, link, flow);
            }
            Op::PortRate => {
                let (bus, port) = (a.try_into().ok()?, b.try_into().ok()?);
                return uncore::port_rate(&self.machine, bus, port, Flow::from_number(c)?);
            }
            Op::MemoryRate => {
                let (channel, flow) = (b.try_into().ok()?, Flow::from_number(c)?);
                return uncore::memory_rate(&self.machine, a as usize, channel, flow);
            }
            Op::UncoreRunning => return self.uncore().describe(a, Running::from_number(b)?),
            Op::MeddleWithRunning => self.uncore().meddle(a, Running::from_number(b)?, c)?,
            Op::SetConfig => {
                let Address { location, offset } = Address::from_offset(a)?;
                self.uncore().pci().set(location, offset & !3, b as u32);
            }
            Op::LoseFunction => self
                .uncore()
                .pci()
                .set_gone(Address::from_offset(a)?.location)?,
            Op::FixUncoreMsr => self.uncore().fix_msr(a as usize, b as u32, c),
            Op::WriteUncoreMsr => self.uncore().wrmsr(a as usize, b as u32, c)?.ok()?,
            Op::RestoreUncore => *self.uncore() = Uncore::new(&self.machine, self.ledger.clone()),
        }
        Some(0)
    }
}
