// SPDX-License-Identifier: GPL-2.0

//! A type of box, as a row of data: its names, what it can count, and where its boxes are.

use super::pmon::Shape;
use crate::assign::Constraint;
use crate::counter::CounterMask;
use crate::format::Field;
use core::ops::RangeInclusive;

/// The event code of a fixed counter and of every free-running one, and of no other.
pub(in crate::uncore) const SPECIAL_EVENT: u8 = 0xff;

/// The unit mask of a free-running clock, which each box of such counters has before Diamond Rapids.
pub(in crate::uncore) const CLOCK: u8 = 0x10;

/// The fields that nearly every type has.
pub(in crate::uncore) const EVENT: Field = Field::of_bits("event", &[(0, 7)]);
pub(in crate::uncore) const UMASK: Field = Field::of_bits("umask", &[(8, 15)]);
pub(in crate::uncore) const EDGE: Field = Field::of_bits("edge", &[(18, 18)]);
pub(in crate::uncore) const INV: Field = Field::of_bits("inv", &[(23, 23)]);
pub(in crate::uncore) const THRESH: Field = Field::of_bits("thresh", &[(24, 31)]);

#[derive(Clone, Copy)]
pub(in crate::uncore) struct BoxType {
    /// What follows `uncore_` in its PMUs' names. Without one, they go by their discovery type.
    pub(in crate::uncore) name: Option<&'static str>,
    /// Where perf's lists of events have another name, that and the first box that it is for.
    pub(in crate::uncore) listed_as: Option<(&'static str, u16)>,
    pub(in crate::uncore) place: Place,
    pub(in crate::uncore) format: &'static [Field],
    /// The bits of `config` that the format has and the select lacks.
    pub(in crate::uncore) ignored: u64,
    pub(in crate::uncore) events: &'static [Named],
    /// The event codes that not every counter can count, and a bit for each counter that can.
    pub(in crate::uncore) constraints: &'static [(RangeInclusive<u8>, u32)],
    /// The bits of `config1` that an event with this `config` needs in the box's filter.
    pub(in crate::uncore) filter: Option<fn(u64) -> u64>,
}

/// Where the boxes of a type are.
#[derive(Clone, Copy)]
pub(in crate::uncore) enum Place {
    /// Every die has so many, each at the address for its number.
    Msrs {
        count: Count,
        base: fn(u16) -> u32,
        shape: Shape,
    },
    /// On each bus that has the first one's device ID. Each has its device, its function and, if it
    /// is known, its device ID.
    Functions {
        slots: &'static [(u8, u8, Option<u16>)],
        shape: Shape,
    },
    /// One in the function of each UPI link.
    Links(Shape),
    /// In the registers of each memory controller, at these offsets.
    Channels {
        offsets: &'static [u32],
        shape: Shape,
    },
    /// Each die's discovery table says.
    Discovered(Discovered),
    /// Free-running counters in MSRs, for each IIO box.
    FreeOfStacks(FreeRunning),
    /// Free-running counters in the registers of each memory controller, from an offset on.
    FreeOfControllers(u32, FreeRunning),
    /// Free-running counters at these physical addresses, for each box of their type on the first die. Those of other sockets are not public.
    FreeAt(&'static [u64], FreeRunning),
    /// A discovery table lists boxes of this type that do not work.
    Nowhere,
}

#[derive(Clone, Copy)]
pub(in crate::uncore) enum Count {
    Of(u16),
    /// One for each bit of CAPID6 and CAPID7 in the function with this device ID, of the lowest so many.
    Enabled {
        device_id: u16,
        most: u16,
    },
}

/// What a discovery table leaves unsaid about a type.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct Discovered {
    /// Where box 0 must be, if the boxes are known to be in MSRs, 16 apart.
    pub(in crate::uncore) first_msr: Option<u32>,
    /// As in a [`Shape`], for a box in MSRs.
    pub(in crate::uncore) filter: &'static [u16],
    /// As in a [`Shape`], for a box in memory or one with a `first_msr`.
    pub(in crate::uncore) fixed: Option<(u16, u16)>,
    /// From one select to the next, for a box in memory.
    pub(in crate::uncore) select_step: u16,
}

/// Counters that can only be read.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct FreeRunning {
    pub(in crate::uncore) width: u8,
    /// How many a box has.
    pub(in crate::uncore) count: u8,
    /// From a box's number and a unit mask: the counter's MSR, or its offset in memory.
    pub(in crate::uncore) register: fn(u16, u8) -> Option<u16>,
}

impl FreeRunning {
    /// The highest of a box's registers.
    pub(in crate::uncore) fn last(&self, number: u16) -> u16 {
        let all = (0..=u8::MAX).filter_map(|umask| (self.register)(number, umask));
        all.max().unwrap_or(0)
    }
}

/// An event in sysfs, or one for each port of a stack.
#[derive(Clone, Copy)]
pub(in crate::uncore) struct Named {
    pub(in crate::uncore) name: &'static str,
    pub(in crate::uncore) event: u8,
    pub(in crate::uncore) umask: u8,
    /// How many ports there are, and from one's unit mask to the next. The port follows the name.
    pub(in crate::uncore) ports: Option<(u8, u8)>,
    /// MiB for each count.
    pub(in crate::uncore) scale: Option<&'static str>,
}

impl Named {
    pub(in crate::uncore) const fn new(name: &'static str, event: u8, umask: u8) -> Self {
        Self {
            name,
            event,
            umask,
            ports: None,
            scale: None,
        }
    }

    pub(in crate::uncore) const fn free(name: &'static str, umask: u8) -> Self {
        Self::new(name, SPECIAL_EVENT, umask)
    }

    pub(in crate::uncore) const fn ports(self, count: u8, step: u8) -> Self {
        Self {
            ports: Some((count, step)),
            ..self
        }
    }

    pub(in crate::uncore) const fn scaled(self, scale: &'static str) -> Self {
        Self {
            scale: Some(scale),
            ..self
        }
    }

    /// It counts cache lines.
    pub(in crate::uncore) const fn lines(self) -> Self {
        self.scaled("6.103515625e-5")
    }
}

impl Discovered {
    pub(in crate::uncore) const PLAIN: Self = Self {
        first_msr: None,
        filter: &[],
        fixed: None,
        select_step: 4,
    };
}

impl BoxType {
    /// A type that a discovery table has and that its generation does not list.
    pub(in crate::uncore) const UNLISTED: Self = Self {
        name: None,
        listed_as: None,
        place: Place::Discovered(Discovered::PLAIN),
        format: &[EVENT, UMASK, EDGE, INV, THRESH],
        ignored: 0,
        events: &[],
        constraints: &[],
        filter: None,
    };

    /// A type with the usual format, and nothing else of note.
    pub(in crate::uncore) const fn new(name: &'static str, place: Place) -> Self {
        Self {
            name: Some(name),
            place,
            ..Self::UNLISTED
        }
    }

    pub(in crate::uncore) const fn free(
        name: &'static str,
        place: Place,
        events: &'static [Named],
    ) -> Self {
        Self {
            format: &[EVENT, UMASK],
            events,
            ..Self::new(name, place)
        }
    }

    pub(in crate::uncore) fn free_running(&self) -> Option<&FreeRunning> {
        match &self.place {
            Place::FreeOfStacks(counters)
            | Place::FreeOfControllers(_, counters)
            | Place::FreeAt(_, counters) => Some(counters),
            _ => None,
        }
    }

    /// Which of a box's `counters` can count an event.
    pub(in crate::uncore) fn constraint(&self, counters: CounterMask, config: u64) -> Constraint {
        let own = self
            .constraints
            .iter()
            .find(|(events, _)| events.contains(&(config as u8)));
        Constraint::one_of(match own {
            _ if config == SPECIAL_EVENT.into() => counters.fixed(),
            Some(&(_, mask)) => counters & CounterMask::new(mask, 0),
            None => counters.general(),
        })
    }
}
