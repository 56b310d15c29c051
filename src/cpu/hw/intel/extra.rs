// SPDX-License-Identifier: GPL-2.0

//! The extra registers, which hold an event's `config1`: off-core response, load latency,
//! front-end and snoop response. Events that want the same value share one.
//!
//! On every listed kind of core, each thread has its own.

use super::{cores::kind::Kind, regs::*};
use crate::cpu::hw::{refusal::Refusal, registers::Registers, select::Select, trial};
use crate::sys::{local::Local, msr::Msr};

#[derive(Clone, Copy)]
enum Register {
    OffCore0,
    OffCore1,
    LoadLatency,
    FrontEnd,
    Snoop0,
    Snoop1,
}

/// In the order of [`Register`].
const MSRS: [Msr; 6] = [
    OFFCORE_RSP_0,
    OFFCORE_RSP_1,
    LD_LAT_THRESHOLD,
    FRONTEND,
    SNOOP_RSP_0,
    SNOOP_RSP_1,
];

pub(super) const LOAD_LATENCY_BITS: u64 = 0xffff;

/// A register, the code of an event that uses it, and the bits that this event may set in it.
#[derive(Clone, Copy)]
struct Use {
    register: Register,
    code: u16,
    bits: u64,
}

fn uses(kind: &Kind) -> impl Iterator<Item = Use> + '_ {
    use Register::*;

    let off_core = kind.off_core.iter().flat_map(|off_core| {
        let ([first, second], bits) = (off_core.codes, off_core.bits);
        [(OffCore0, first, bits[0]), (OffCore1, second, bits[1])]
    });
    let latency = kind
        .load_latency
        .map(|code| (LoadLatency, code, LOAD_LATENCY_BITS));
    let front_end = kind
        .front_end
        .iter()
        .map(|&(code, bits)| (FrontEnd, code, bits));
    let snoop = kind
        .snoop
        .into_iter()
        .flat_map(|[first, second]| [(Snoop0, first, u64::MAX), (Snoop1, second, u64::MAX)]);
    let all = off_core.chain(latency).chain(front_end).chain(snoop);
    all.map(|(register, code, bits)| Use {
        register,
        code,
        bits,
    })
}

/// Which of the registers work.
#[derive(Clone, Copy)]
pub(super) struct Present([bool; MSRS.len()]);

impl Present {
    /// CPUID does not list them, and a hypervisor may leave them out.
    pub(super) fn probe(cpu: &impl Registers, kind: &Kind, is_virtual: bool) -> Self {
        /// Every one of them has these bits.
        const PATTERN: u64 = 0x11;

        Self(core::array::from_fn(|index| {
            uses(kind).any(|own| own.register as usize == index)
                && (!is_virtual || trial::keeps_a_write(cpu, MSRS[index], PATTERN))
        }))
    }

    fn has(self, register: Register) -> bool {
        self.0[register as usize]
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
        let Some(own) = uses(kind).find(|own| own.code == code) else {
            return (value == 0).then_some(None).ok_or(Refusal::UnusedConfig);
        };
        if value & !own.bits != 0 {
            return Err(Refusal::ReservedExtraBits);
        }
        if !present.has(own.register) {
            return Err(Refusal::AbsentExtraRegister);
        }
        let spare = uses(kind).find(|other| {
            matches!(
                (own.register, other.register),
                (Register::OffCore0, Register::OffCore1) | (Register::OffCore1, Register::OffCore0)
            ) && value & !other.bits == 0
                && present.has(other.register)
        });
        let choices = [own, spare.unwrap_or(own)].map(|choice| (choice.register, choice.code));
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
    pub(super) fn program(&self, cpu: &impl Registers, extra: &Extra, select: Select) -> Select {
        let Some((register, code, share)) = self.claimed(extra) else {
            return select;
        };
        if !share.is_written.get() {
            share.is_written.set(true);
            cpu.wrmsr(MSRS[register as usize], extra.value);
        }
        let [event, umask] = code.to_le_bytes();
        select.with_event(event).with_umask(umask)
    }

    /// The registers may hold anything now.
    pub(super) fn forget(&self) {
        self.0.iter().for_each(|share| share.is_written.set(false));
    }
}
