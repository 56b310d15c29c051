// SPDX-License-Identifier: GPL-2.0

//! What perf calls.

use super::{
    boxes::{self, PolledBox},
    dies::Dies,
    refusal::Refusal,
    total::{Reading, Setting},
};
use crate::assign::Assignment;
use crate::format::Field;
use crate::sys::{
    local::Local,
    percpu::ThisCpu,
    perf::{self, Added, Attr, EventType, Request},
    smp,
    timer::Timer,
    topology::{self, Die},
};
use crate::uncore::{
    chips::Generation,
    hw::{
        box_type::{BoxType, SPECIAL_EVENT},
        pmon::ENABLE,
        upi,
    },
    topology::{BoxId, Found, Peer, RootBus, TypeId, Wiring},
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{Arc, SetOnce},
};

type Event = perf::Event<EventData>;

/// What a box is connected to.
#[derive(Clone, Copy)]
pub(in crate::uncore) enum Connection {
    Link(Peer),
    Pci(RootBus),
}

/// Either part can turn up when the die's first CPU comes online.
#[derive(Default)]
struct OnDie {
    polled: SetOnce<Arc<Timer<PolledBox>>>,
    connection: SetOnce<Connection>,
}

/// One box, on every die that has it.
pub(in crate::uncore) struct Uncore {
    pub(in crate::uncore) id: BoxId,
    pub(in crate::uncore) box_type: &'static BoxType,
    pub(in crate::uncore) generation: &'static Generation,
    pub(in crate::uncore) dies: Arc<Dies>,
    parts: KVec<OnDie>,
}

impl Uncore {
    pub(in crate::uncore) fn new(
        id: BoxId,
        generation: &'static Generation,
        dies: Arc<Dies>,
    ) -> Result<Self> {
        let mut parts = KVec::with_capacity(dies.all().count(), GFP_KERNEL)?;
        for _ in dies.all() {
            parts.push_within_capacity(OnDie::default())?;
        }
        Ok(Self {
            id,
            box_type: generation.layout.box_type(id.type_id),
            generation,
            dies,
            parts,
        })
    }

    /// Takes on what is new in `wiring`. Returns whether there is a new connection.
    pub(in crate::uncore) fn adopt(&self, wiring: &Wiring) -> Result<bool> {
        let mut news = false;
        for (die, part) in self.dies.all().zip(&self.parts) {
            if part.polled.as_ref().is_none() {
                // The first die of a NUMA node changes when an earlier one comes online.
                let is_new = |found: &&Found| {
                    let mut known = self.dies.all().filter_map(|die| self.box_on(die));
                    known.all(|polled| !polled.is(found))
                };
                let Some(found) = wiring.find_box(self.id, die).filter(is_new) else {
                    continue;
                };
                let Some(polled) =
                    PolledBox::new(found, self.box_type, &self.generation.protocol, &self.dies)?
                else {
                    continue;
                };
                part.polled.populate(polled);
            }
            let connection = match self.id.type_id {
                TypeId::LINK => wiring.peer(self.id.number, die).map(Connection::Link),
                TypeId::STACK => wiring.root(self.id.number, die).map(Connection::Pci),
                _ => None,
            };
            news |= connection.is_some_and(|connection| part.connection.populate(connection));
        }
        Ok(news)
    }

    pub(in crate::uncore) fn box_on(&self, die: Die) -> Option<&Arc<Timer<PolledBox>>> {
        self.parts.get(die.0 as usize)?.polled.as_ref()
    }

    pub(in crate::uncore) fn connection(&self, die: Die) -> Option<Connection> {
        self.parts.get(die.0 as usize)?.connection.copy()
    }

    /// Whether a die has the box. A link's function can go away, and then reads as all ones.
    fn has_box_on(&self, die: Die) -> bool {
        self.box_on(die).is_some_and(|polled| {
            let link = polled
                .function()
                .filter(|_| self.id.type_id == TypeId::LINK);
            link.is_none_or(|function| function.read(0).is_some_and(|ids| ids != u32::MAX))
        })
    }

    /// Whether a die's link has trained. `None` if that cannot be told.
    pub(in crate::uncore) fn is_trained(&self, die: Die) -> Option<bool> {
        let is_told = self
            .generation
            .layout
            .upi
            .is_some_and(|upi| upi.tells_far_end);
        let link = self
            .box_on(die)?
            .function()
            .filter(|_| is_told && self.id.type_id == TypeId::LINK)?;
        upi::is_trained(|offset| link.read(offset))
    }

    /// The CPU that counts for a die, if there is anything to count.
    pub(in crate::uncore) fn reader(&self, die: Die) -> Option<CpuId> {
        self.dies.reader(die).filter(|_| self.has_box_on(die))
    }

    /// What an event asks of the box, unless it has bits that the box lacks. Those of `config1` are
    /// let pass where there is a filter, since perf's own lists set some.
    fn setting(&self, config: u64, attr: &Attr) -> Option<Setting> {
        let BoxType {
            format,
            ignored,
            filter,
            ..
        } = *self.box_type;
        // Intel's PCM passes whole selects.
        let config = config & !ENABLE;
        let filter_bits = filter.map_or(0, |bits| bits(config));
        let is_known = Field::covers(format.iter().copied(), config)
            && (filter.is_some() || attr.config1() == 0)
            && attr.config2() == 0
            && !attr.has_later_config();
        is_known.then_some(Setting {
            config: config & !ignored,
            filter_bits,
            filter: attr.config1() & filter_bits,
        })
    }

    /// The box on this CPU's die.
    pub(in crate::uncore) fn box_here(&self, _cpu: &ThisCpu) -> Option<&Timer<PolledBox>> {
        Some(self.box_on(topology::die_of(CpuId::current()))?)
    }

    #[inline(always)]
    fn with_reading(&self, cpu: &ThisCpu, event: &Event, action: impl FnOnce(Reading)) {
        let EventData { polled, total, .. } = event.data();
        polled.exclusive(|| polled.read(cpu, total.get() as usize).map(action));
    }

    #[inline(never)]
    fn update(&self, cpu: &ThisCpu, event: &Event) {
        if !event.is_running() {
            return;
        }
        self.with_reading(
            cpu,
            event,
            #[inline(always)]
            |reading| {
                add_events(event, reading);
                let gaps = reading.gaps.wrapping_sub(event.data().gaps.get());
                if gaps != 0 {
                    event.add_lost_samples(gaps);
                    event.data().gaps.set(reading.gaps);
                    self.dies.gap.give();
                }
            },
        );
    }
}

pub(in crate::uncore) struct EventData {
    /// The box on its die.
    polled: Arc<Timer<PolledBox>>,
    setting: Setting,
    /// Which of its box's totals the event reads.
    total: Local<u64>,
    /// That total's, when the event was last brought up to date.
    gaps: Local<u64>,
}

#[inline(always)]
fn add_events(event: &Event, reading: Reading) {
    event
        .count()
        .add(reading.events.wrapping_sub(event.prev_count().get()));
    event.prev_count().set(reading.events);
}

fn begin(event: &Event, reading: Reading) {
    event.prev_count().set(reading.events);
    event.data().gaps.set(reading.gaps);
    event.set_running(true);
}

/// Refuses an event that a box cannot count together with the others of its group.
fn admit(
    polled: &PolledBox,
    setting: Setting,
    others: impl Iterator<Item = Setting> + Clone,
) -> Result<(), Refusal> {
    let is_special = setting.config as u8 == SPECIAL_EVENT;
    if polled.constraint(setting.config).is_none() {
        let register = polled.free_running_register(setting.config);
        return register
            .filter(|_| is_special)
            .map(drop)
            .ok_or(Refusal::NoCounter);
    }
    if (is_special && setting.config != SPECIAL_EVENT.into()) || !polled.can_select(setting.config)
    {
        return Err(Refusal::UnknownBits);
    }
    if !others.clone().all(|other| other.agrees_with(setting)) {
        return Err(Refusal::MixedFilters);
    }
    let group = Iterator::chain(others, [setting]).filter_map(|own| polled.constraint(own.config));
    Assignment::find(group).map(drop).ok_or(Refusal::NoCounter)
}

#[vtable]
impl perf::Driver for Uncore {
    type Data = EventData;

    fn event_init(&self, request: &Request<'_, EventData>) -> Result<EventData> {
        let attr = request.attr();
        let EventType::Raw(config) = attr.event_type()? else {
            return Err(ENOENT);
        };
        let refuse = |why| {
            self.dies.refusal.set(Some(why));
            EINVAL
        };
        if attr.is_sampling() {
            return Err(refuse(Refusal::Sampling));
        }
        let setting = self
            .setting(config, attr)
            .ok_or_else(|| refuse(Refusal::UnknownBits))?;
        // A CPU that has never been online seems to be on die 0.
        let cpu = request.cpu().ok_or_else(|| refuse(Refusal::NoCpu))?;
        let die = smp::is_online(cpu)
            .then(|| topology::die_of(cpu))
            .ok_or(ENODEV)?;
        let found = self.reader(die).zip(self.box_on(die));
        let (reader, polled) = found.ok_or_else(|| refuse(Refusal::NoBox))?;

        let others = request.group().map(|event| event.data().setting);
        admit(polled, setting, others).map_err(refuse)?;
        request.move_to(reader);
        Ok(EventData {
            polled: polled.clone(),
            setting,
            total: Local::new(0),
            gaps: Local::new(0),
        })
    }

    fn add(
        &self,
        cpu: &ThisCpu,
        event: &Event,
        _added: Added<'_, EventData>,
        start: bool,
    ) -> Result {
        let data = event.data();
        let polled = &*data.polled;
        let total = boxes::attach(polled, cpu, data.setting).ok_or(EAGAIN)?;
        data.total.set(total as u64);
        if let Some(reading) = polled.peek(total).filter(|_| start) {
            begin(event, reading);
        }
        Ok(())
    }

    fn del(&self, cpu: &ThisCpu, event: &Event) {
        self.stop(cpu, event);
        let polled = &*event.data().polled;
        boxes::detach(polled, cpu, event.data().total.get() as usize);
    }

    fn start(&self, cpu: &ThisCpu, event: &Event) {
        if !event.is_running() {
            self.with_reading(cpu, event, |reading| begin(event, reading));
        }
    }

    fn stop(&self, cpu: &ThisCpu, event: &Event) {
        self.update(cpu, event);
        event.set_running(false);
    }

    #[inline(always)]
    fn read(&self, cpu: &ThisCpu, event: &Event) {
        let EventData {
            polled,
            total,
            gaps,
            ..
        } = event.data();
        if !event.is_running() {
            return;
        }
        let polled: &PolledBox = polled;
        let is_read = polled.exclusive(
            #[inline(always)]
            || {
                let reading = polled.read_if_trusted(cpu, total.get() as usize)?;
                (reading.gaps == gaps.get()).then(|| add_events(event, reading))
            },
        );
        if is_read == Some(None) {
            self.update(cpu, event);
        }
    }

    fn enable(&self, cpu: &ThisCpu) {
        self.box_here(cpu)
            .inspect(|polled| polled.set_frozen(cpu, false));
    }

    fn disable(&self, cpu: &ThisCpu) {
        self.box_here(cpu)
            .inspect(|polled| polled.set_frozen(cpu, true));
    }
}
