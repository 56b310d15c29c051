// SPDX-License-Identifier: GPL-2.0

//! The extra registers, which hold an event's `config1`: off-core or off-module response, load latency,
//! front-end and snoop response. Events that want the same value share one.
//!
//! On every listed kind of core, each thread has its own.

use super::{cores::kind::Kind, regs::*};
use crate::counter::Counter;
use crate::cpu::hw::{refusal::Refusal, registers::Registers, select::Select, trial};
use crate::sys::{local::Local, msr::Msr};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Register {
    OffCore0,
    OffCore1,
    LoadLatency,
    FrontEnd,
    Snoop0,
    Snoop1,
    OffModule0,
    OffModule1,
    OffModule2,
    OffModule3,
}

use Register::*;

/// In the order of [`Register`].
const MSRS: [Msr; 10] = [
    OFFCORE_RSP_0,
    OFFCORE_RSP_1,
    LD_LAT_THRESHOLD,
    FRONTEND,
    SNOOP_RSP_0,
    SNOOP_RSP_1,
    OFF_MODULE[0],
    OFF_MODULE[1],
    OFF_MODULE[2],
    OFF_MODULE[3],
];

pub(super) const LOAD_LATENCY_BITS: u64 = 0xffff;

/// One of the four off-module registers, and the code with which an `event` select uses it.
fn off_module(event: u8, number: usize) -> (Register, u16) {
    let register = [OffModule0, OffModule1, OffModule2, OffModule3][number % 4];
    (register, u16::from_le_bytes([event, 1 << (number % 4)]))
}

/// A register, the code of an event that uses it, and the bits that this event may set in it.
#[derive(Clone, Copy)]
struct Use {
    register: Register,
    code: u16,
    bits: u64,
}

/// Calls `each` with every use.
fn for_uses(kind: &Kind, mut each: impl FnMut(Use)) {
    let mut add = |(register, code), bits| {
        each(Use {
            register,
            code,
            bits,
        })
    };
    if let Some(own) = &kind.off_core {
        add((OffCore0, own.codes[0]), own.bits[0]);
        add((OffCore1, own.codes[1]), own.bits[1]);
    }
    if let Some(own) = &kind.off_module {
        for &event in own.events {
            (0..OFF_MODULE.len()).for_each(|number| add(off_module(event, number), own.bits));
        }
    }
    if let Some(code) = kind.load_latency {
        add((LoadLatency, code), LOAD_LATENCY_BITS);
    }
    for &(code, bits) in kind.front_end {
        add((FrontEnd, code), bits);
    }
    if let Some([first, second]) = kind.snoop {
        add((Snoop0, first), u64::MAX);
        add((Snoop1, second), u64::MAX);
    }
}

fn find_use(kind: &Kind, test: impl Fn(&Use) -> bool) -> Option<Use> {
    let mut found = None;
    for_uses(kind, |own| {
        if test(&own) {
            found = Some(own);
        }
    });
    found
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
            find_use(kind, |own| own.register as usize == index).is_some()
                && (!is_virtual || trial::keeps_a_write(cpu, MSRS[index], PATTERN))
        }))
    }

    fn has(self, register: Register) -> bool {
        self.0[register as usize]
    }
}

/// The registers that will do for an event.
#[derive(Clone, Copy)]
enum Choices {
    /// Each with the event's code for it. They may be the same.
    Two([(Register, u16); 2]),
    /// Any off-module register, for this event select.
    OffModule(u8),
    /// The one that has the number of its counter, which no other event then wants.
    OfCounter(u8),
}

/// What an event needs of an extra register.
pub(super) struct Extra {
    choices: Choices,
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
        let Some(own) = find_use(kind, |own| own.code == code) else {
            return (value == 0).then_some(None).ok_or(Refusal::UnusedConfig);
        };
        if value & !own.bits != 0 {
            return Err(Refusal::ReservedExtraBits);
        }
        let is_off_module = own.register as u8 >= OffModule0 as u8;
        let has_all_four = || (0..OFF_MODULE.len()).all(|own| present.has(off_module(0, own).0));
        if !present.has(own.register) || (is_off_module && !has_all_four()) {
            return Err(Refusal::AbsentExtraRegister);
        }
        let choices = match kind.off_module.as_ref().filter(|_| is_off_module) {
            Some(own) if own.follows_counter => Choices::OfCounter(code as u8),
            Some(_) => Choices::OffModule(code as u8),
            None => {
                let spare = find_use(kind, |other| {
                    matches!(
                        (own.register, other.register),
                        (OffCore0, OffCore1) | (OffCore1, OffCore0)
                    ) && value & !other.bits == 0
                        && present.has(other.register)
                });
                Choices::Two([own, spare.unwrap_or(own)].map(|own| (own.register, own.code)))
            }
        };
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

impl Share {
    fn want(&self, value: u64) {
        if self.value.get() != value {
            self.value.set(value);
            self.is_written.set(false);
        }
    }
}

/// One CPU's registers. No two that are in use for one event have the same value, so the value
/// tells which one an event has claimed.
#[derive(Default)]
pub(super) struct Shares([Share; MSRS.len()]);

impl Shares {
    fn with_share(&self, (register, code): (Register, u16)) -> (Register, u16, &Share) {
        (register, code, &self.0[register as usize])
    }

    fn find(
        &self,
        extra: &Extra,
        fits: impl Fn(&Share) -> bool,
    ) -> Option<(Register, u16, &Share)> {
        let fitting = |choice| Some(self.with_share(choice)).filter(|(.., share)| fits(share));
        match extra.choices {
            Choices::Two(both) => both.into_iter().find_map(fitting),
            Choices::OffModule(event) => {
                (0..OFF_MODULE.len()).find_map(|number| fitting(off_module(event, number)))
            }
            Choices::OfCounter(_) => None,
        }
    }

    fn claimed(&self, extra: &Extra) -> Option<(Register, u16, &Share)> {
        self.find(extra, |share| {
            share.users.get() != 0 && share.value.get() == extra.value
        })
    }

    #[cold]
    #[inline(never)]
    pub(super) fn claim(&self, extra: &Extra) -> bool {
        let free = || self.find(extra, |share| share.users.get() == 0);
        let Some((.., share)) = self.claimed(extra).or_else(free) else {
            return matches!(extra.choices, Choices::OfCounter(_));
        };
        share.want(extra.value);
        share.users.set(share.users.get().wrapping_add(1));
        true
    }

    #[cold]
    #[inline(never)]
    pub(super) fn release(&self, extra: &Extra) {
        if let Some((.., share)) = self.claimed(extra) {
            share.users.set(share.users.get().wrapping_sub(1));
        }
    }

    /// Writes the register of an event on that `counter`, and returns its select for that register.
    #[cold]
    #[inline(never)]
    pub(super) fn program(
        &self,
        cpu: &impl Registers,
        extra: &Extra,
        counter: Counter,
        select: Select,
    ) -> Select {
        let found = match extra.choices {
            Choices::OfCounter(event) => Some(self.with_share(off_module(event, counter.index())))
                .inspect(|(.., share)| share.want(extra.value)),
            _ => self.claimed(extra),
        };
        let Some((register, code, share)) = found else {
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
