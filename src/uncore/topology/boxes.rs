// SPDX-License-Identifier: GPL-2.0

//! Finds the boxes that no discovery table lists.

use super::{
    sockets::Sockets,
    wiring::{BoxId, Found, TypeId, Wiring},
};
use crate::sys::compat::bitfield;
use crate::sys::{msr::Msr, pci::Location, topology::Die};
use crate::uncore::hw::{
    box_type::{Count, Place, CLOCK},
    platform::Platform,
    pmon::Shape,
    space::Address,
};
use kernel::prelude::*;

/// In function 3 of the power control unit, these have a bit for each CHA that is enabled.
const CAPID6: u16 = 0x9c;
const CAPID7: u16 = 0xa0;

/// The upper bits of the memory controllers' physical addresses.
const MMIO_BASE: u16 = 0xd0;
/// The lower bits of each one's.
const MEM_BAR: [u16; 4] = [0xd8, 0xdc, 0xe0, 0xe4];

bitfield! {
    struct MmioBase(u32) {
        28:0 in_8_mib;
    }
}

bitfield! {
    struct MemBar(u32) {
        10:0 in_4_kib;
    }
}

/// Diamond Rapids numbers the boxes of a package's second hub from here.
const SECOND_HUB: u16 = 0x8000;

/// What it takes to find boxes.
pub(super) struct Search<'a, P> {
    pub(super) platform: &'a P,
    pub(super) sockets: &'a Sockets,
    pub(super) global: Option<Msr>,
    /// The device ID of the function that tells where the memory controllers are.
    pub(super) controllers: Option<u16>,
}

/// How many numbers it takes to count every box of a type that has been found so far.
fn numbers(wiring: &Wiring, type_id: TypeId) -> u16 {
    let own = wiring
        .boxes
        .iter()
        .filter(|found| found.id.type_id == type_id && found.id.number < SECOND_HUB);
    own.map(|found| found.id.number.saturating_add(1))
        .max()
        .unwrap_or(0)
}

impl<P: Platform> Search<'_, P> {
    /// All dies of a machine have as many, so the first that tells will do.
    fn count(&self, count: Count) -> u16 {
        let (device_id, most) = match count {
            Count::Of(count) => return count,
            Count::Enabled { device_id, most } => (device_id, most),
        };
        let enabled = |at| {
            let (low, high) = (
                self.platform.config(at, CAPID6),
                self.platform.config(at, CAPID7),
            );
            // With over 31 boxes CAPID6 can be all ones, but a function that is gone has no ID.
            let low = low.or(self.platform.device_id(at).map(|_| u32::MAX))?;
            let bits = u64::from(low) | (u64::from(high.unwrap_or(0)) << u32::BITS);
            let ones = if most <= 32 { bits % (1 << most) } else { bits }.count_ones() as u16;
            (ones <= most).then_some(ones)
        };
        self.platform.find(device_id).find_map(enabled).unwrap_or(0)
    }

    /// The physical address of a memory controller, from the register that has its lower bits.
    fn controller(&self, at: Location, offset: u16) -> Option<u64> {
        let base = MmioBase::from_raw(self.platform.config(at, MMIO_BASE)?)
            .in_8_mib()
            .get();
        let own = MemBar::from_raw(self.platform.config(at, offset)?)
            .in_4_kib()
            .get();
        (base != 0).then_some((u64::from(base) << 23) | (u64::from(own) << 12))
    }

    /// Each memory controller's die, number and physical address.
    fn controllers(&self) -> Result<KVec<(Option<Die>, u16, u64)>> {
        let mut all = KVec::new();
        for at in self
            .controllers
            .into_iter()
            .flat_map(|id| self.platform.find(id))
        {
            for (number, offset) in (0..).zip(MEM_BAR) {
                if let Some((socket, address)) =
                    self.sockets.owner(at).zip(self.controller(at, offset))
                {
                    all.push((socket.die, number, address), GFP_KERNEL)?;
                }
            }
        }
        Ok(all)
    }

    /// The numbers and places of the functions in `slots`, on every bus that has them.
    fn functions<'a>(
        &'a self,
        slots: &'a [(u8, u8, Option<u16>)],
    ) -> impl Iterator<Item = (u16, Location)> + 'a {
        let first_id = slots.first().and_then(|slot| slot.2);
        let beside = move |first: Location| {
            (0..)
                .zip(slots)
                .filter_map(move |(number, &(device, function, id))| {
                    let at = Location {
                        device,
                        function,
                        ..first
                    };
                    let found = self.platform.device_id(at)?;
                    id.is_none_or(|id| id == found).then_some((number, at))
                })
        };
        // A bus with several that have the first one's ID gives each box more than once.
        first_id
            .into_iter()
            .flat_map(|id| self.platform.find(id))
            .flat_map(beside)
    }

    /// Adds the boxes of a type. Its free-running counters must come after a type's other boxes.
    pub(super) fn add(&self, type_id: TypeId, place: &Place, wiring: &mut Wiring) -> Result {
        let dies = || (0..self.platform.die_count()).map(|die| Some(Die(die)));
        let (TypeId::Programmable(number) | TypeId::FreeRunning(number)) = type_id;
        let programmable = numbers(wiring, TypeId::Programmable(number));
        let Wiring { boxes, links, .. } = wiring;
        let mut add = |die, number, address, shape: Option<Shape>| {
            let found = Found {
                id: BoxId { type_id, number },
                die,
                address,
                shape,
                global: self.global.map(|msr| Address::Msr(msr.address())),
            };
            let is_new = boxes
                .iter()
                .rev()
                .take_while(|other| other.id.type_id == type_id)
                .all(|other| *other != found);
            let is_usable =
                !matches!(address, Address::Memory(_)) || self.platform.may_have_box(address, 0);
            match is_new && is_usable {
                true => boxes.push(found, GFP_KERNEL),
                false => Ok(()),
            }
        };
        match *place {
            Place::Msrs { count, base, shape } => {
                for number in 0..self.count(count) {
                    dies().try_for_each(|die| {
                        add(die, number, Address::Msr(base(number)), Some(shape))
                    })?;
                }
            }
            Place::Functions { slots, shape } => {
                for (number, at) in self.functions(slots) {
                    if let Some(socket) = self.sockets.owner(at) {
                        add(socket.die, number, Address::Config(at, 0), Some(shape))?;
                    }
                }
            }
            Place::Links(shape) => {
                for end in &*links {
                    add(
                        end.die,
                        end.link.0.into(),
                        Address::Config(end.location, 0),
                        Some(shape),
                    )?;
                }
            }
            Place::Channels { offsets, shape } => {
                for (die, controller, base) in self.controllers()? {
                    for (number, &offset) in (controller * offsets.len() as u16..).zip(offsets) {
                        add(
                            die,
                            number,
                            Address::Memory(base + u64::from(offset)),
                            Some(shape),
                        )?;
                    }
                }
            }
            // They are listed nowhere, so there are some for each number up to the highest stack's.
            Place::FreeOfStacks(counters) => {
                for number in 0..programmable {
                    if let Some(clock) = (counters.register)(number, CLOCK) {
                        dies().try_for_each(|die| {
                            add(die, number, Address::Among(clock.into()), None)
                        })?;
                    }
                }
            }
            // A controller has at least two channels.
            Place::FreeOfControllers(offset, _) => {
                for (die, number, base) in self
                    .controllers()?
                    .into_iter()
                    .filter(|found| found.1 < programmable / 2)
                {
                    add(die, number, Address::Memory(base + u64::from(offset)), None)?;
                }
            }
            Place::FreeAt(addresses, _) => {
                for (number, &address) in (0..programmable).zip(addresses) {
                    add(Some(Die(0)), number, Address::Memory(address), None)?;
                }
            }
            Place::Discovered(_) | Place::Nowhere => {}
        }
        Ok(())
    }
}
