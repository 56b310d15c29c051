// SPDX-License-Identifier: GPL-2.0

//! The extra registers, which hold an event's `config1`: off-core response, load latency and
//! front-end. Events that want the same value share one.
//!
//! On every listed kind of core, each thread has its own.

use super::{kind::Kind, regs::*};
use crate::cpu::hw::{refusal::Refusal, registers::Registers, select::Select};
use crate::sys::{local::Local, msr::Msr};

#[derive(Clone, Copy)]
enum Register {
    OffCore0,
    OffCore1,
    LoadLatency,
    FrontEnd,
}

/// In the order of [`Register`].
const MSRS: [Msr; 4] = [OFFCORE_RSP_0, OFFCORE_RSP_1, LD_LAT_THRESHOLD, FRONTEND];

pub(super) const LOAD_LATENCY_BITS: u64 = 0xffff;

/// Which of the registers work.
#[derive(Clone, Copy)]
pub(super) struct Present([bool; MSRS.len()]);

impl Present {
    /// CPUID does not list them, and a hypervisor may leave them out.
    pub(super) fn probe(regs: &impl Registers, is_virtual: bool) -> Self {
        /// Every one of them has these bits.
        const PATTERN: u64 = 0x11;

        let keeps_a_write = |msr| -> kernel::error::Result<bool> {
            let before = regs.try_rdmsr(msr)?;
            regs.try_wrmsr(msr, before ^ PATTERN)?;
            let after = regs.try_rdmsr(msr);
            regs.try_wrmsr(msr, before)?;
            Ok(after? == before ^ PATTERN)
        };
        Self(MSRS.map(|msr| !is_virtual || keeps_a_write(msr) == Ok(true)))
    }
}

/// What an event needs of an extra register.
pub(super) struct Extra {
    /// The registers that will do, each with the event's code for it. They may be the same.
    choices: [(Register, u16); 2],
    value: u64,
}

impl Extra {
    /// `None` for an event that has no extra register.
    pub(super) fn of(
        kind: &Kind,
        present: Present,
        code: u16,
        value: u64,
    ) -> Result<Option<Self>, Refusal> {
        let off_core = kind
            .off_core
            .as_ref()
            .filter(|off_core| off_core.codes.contains(&code));
        let (choices, bits) = if let Some(off_core) = off_core {
            let [first, second] = off_core.codes;
            let mut choices = [(Register::OffCore0, first), (Register::OffCore1, second)];
            if code == second {
                choices.reverse();
            }
            (choices, off_core.bits)
        } else if kind.load_latency == Some(code) {
            ([(Register::LoadLatency, code); 2], LOAD_LATENCY_BITS)
        } else if let Some(&(_, bits)) = kind.front_end.iter().find(|&&(own, _)| own == code) {
            ([(Register::FrontEnd, code); 2], bits)
        } else if value == 0 {
            return Ok(None);
        } else {
            return Err(Refusal::UnusedConfig);
        };
        if value & !bits != 0 {
            return Err(Refusal::ReservedExtraBits);
        }
        if choices
            .iter()
            .any(|&(register, _)| !present.0[register as usize])
        {
            return Err(Refusal::AbsentExtraRegister);
        }
        Ok(Some(Self { choices, value }))
    }
}

#[derive(Default)]
struct Share {
    value: Local<u64>,
    /// How many of this CPU's events have claimed it.
    users: Local<u8>,
    /// Whether the register holds `value` yet.
    is_written: Local<bool>,
}

/// One CPU's registers. No two that are in use for one event have the same value, so the value
/// tells which one an event has claimed.
#[derive(Default)]
pub(super) struct Shares([Share; MSRS.len()]);

impl Shares {
    fn find(
        &self,
        extra: &Extra,
        fits: impl Fn(&Share) -> bool,
    ) -> Option<(Register, u16, &Share)> {
        let choices = extra.choices.iter();
        choices
            .map(|&(register, code)| (register, code, &self.0[register as usize]))
            .find(|(.., share)| fits(share))
    }

    fn claimed(&self, extra: &Extra) -> Option<(Register, u16, &Share)> {
        self.find(extra, |share| {
            share.users.get() != 0 && share.value.get() == extra.value
        })
    }

    pub(super) fn claim(&self, extra: &Extra) -> bool {
        let free = || self.find(extra, |share| share.users.get() == 0);
        let Some((.., share)) = self.claimed(extra).or_else(free) else {
            return false;
        };
        if share.value.get() != extra.value {
            share.value.set(extra.value);
            share.is_written.set(false);
        }
        share.users.set(share.users.get().wrapping_add(1));
        true
    }

    pub(super) fn release(&self, extra: &Extra) {
        if let Some((.., share)) = self.claimed(extra) {
            share.users.set(share.users.get().wrapping_sub(1));
        }
    }

    /// Writes the register that an event has claimed, and returns its select for that register.
    pub(super) fn program(&self, regs: &impl Registers, extra: &Extra, select: Select) -> Select {
        let Some((register, code, share)) = self.claimed(extra) else {
            return select;
        };
        if !share.is_written.get() {
            share.is_written.set(true);
            regs.wrmsr(MSRS[register as usize], extra.value);
        }
        let [event, umask] = code.to_le_bytes();
        select.with_event(event).with_umask(umask)
    }

    /// The registers may hold anything now.
    pub(super) fn forget(&self) {
        self.0.iter().for_each(|share| share.is_written.set(false));
    }
}
