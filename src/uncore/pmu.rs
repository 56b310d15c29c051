// SPDX-License-Identifier: GPL-2.0

//! What perf calls.

use super::{
    dies::Dies,
    generation::{Field, Generation, EVENT, UMASK},
    pmon::{Pmon, Space},
    seating::{self, Counters},
    unit::{self, Hardware, Reading, Unit},
    wiring::{Link, Peer, RootBus, Stack, Wiring},
};
use crate::sys::{
    local::Local,
    pci::{Function, Monitor},
    perf::{self, Added, Pmu, Request, Selection},
    smp,
    timer::Timer,
    topology::{self, Die},
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{Arc, SetOnce},
};

/// The event code of every free-running counter, and of no other.
pub(super) const FREE_RUNNING_EVENT: u8 = 0xff;

type Event = perf::Event<Uncore>;
type Cpu<'a> = perf::Context<'a, Uncore>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Upi(Link),
    Iio(Stack),
    FreeRunning(Stack),
}

/// What a unit is connected to.
#[derive(Clone, Copy)]
pub(super) enum Connection {
    Link(Peer),
    Pci(RootBus),
}

/// Either part can turn up when the die's first CPU comes online.
#[derive(Default)]
struct OnDie {
    unit: SetOnce<Pin<KBox<Timer<Unit>>>>,
    connection: SetOnce<Connection>,
}

/// One link or stack, on every die that has it.
pub(super) struct Uncore {
    pub(super) kind: Kind,
    pub(super) generation: &'static Generation,
    pub(super) dies: Arc<Dies>,
    parts: KVec<OnDie>,
}

impl Uncore {
    pub(super) fn new(
        kind: Kind,
        generation: &'static Generation,
        dies: Arc<Dies>,
    ) -> Result<Self> {
        let mut parts = KVec::new();
        for _ in dies.all() {
            parts.push(OnDie::default(), GFP_KERNEL)?;
        }
        Ok(Self {
            kind,
            generation,
            dies,
            parts,
        })
    }

    fn hardware(&self, wiring: &Wiring, die: Die) -> Option<Hardware> {
        let space = match self.kind {
            Kind::Upi(link) => Space::Config(Monitor::new(Function::at(
                wiring.link(die, link)?.location,
            )?)?),
            Kind::Iio(stack) => Space::Msrs(wiring.block(die, stack)?),
            Kind::FreeRunning(stack) => return Some(Hardware::FreeRunning(self.generation, stack)),
        };
        Some(Hardware::Programmable(Pmon {
            generation: self.generation,
            space,
        }))
    }

    /// Takes on what is new in `wiring`. Returns whether there is a new connection.
    pub(super) fn adopt(&self, wiring: &Wiring) -> Result<bool> {
        let mut news = false;
        for (die, part) in self.dies.all().zip(&self.parts) {
            if part.unit.as_ref().is_none() {
                let Some(hardware) = self.hardware(wiring, die) else {
                    continue;
                };
                part.unit.populate(Unit::new(hardware)?);
            }
            let connection = match self.kind {
                Kind::Upi(link) => wiring
                    .link(die, link)
                    .and_then(|end| end.peer)
                    .map(Connection::Link),
                Kind::Iio(stack) => wiring.root(die, stack).map(Connection::Pci),
                Kind::FreeRunning(_) => None,
            };
            news |= connection.is_some_and(|connection| part.connection.populate(connection));
        }
        Ok(news)
    }

    pub(super) fn unit(&self, die: Die) -> Option<&Timer<Unit>> {
        Some(self.parts.get(die.0 as usize)?.unit.as_ref()?)
    }

    pub(super) fn connection(&self, die: Die) -> Option<Connection> {
        self.parts.get(die.0 as usize)?.connection.copy()
    }

    /// The CPU that counts for a die, if there is anything to count.
    pub(super) fn reader(&self, die: Die) -> Option<CpuId> {
        self.dies
            .reader(die)
            .filter(|_| self.unit(die).is_some_and(|unit| unit.is_up()))
    }

    pub(super) fn format(&self) -> &'static [Field] {
        match self.kind {
            Kind::Upi(_) => self.generation.upi.format,
            Kind::Iio(_) => self.generation.iio.format,
            Kind::FreeRunning(_) => &[EVENT, UMASK],
        }
    }

    fn can_count(&self, config: u64) -> bool {
        let parts = self.format().iter().flat_map(|(_, parts)| parts.iter());
        let known = parts.fold(0, |mask, &(first, last)| {
            mask | ((2 << last) - (1 << first))
        });
        let is_free_running = config as u8 == FREE_RUNNING_EVENT;
        config & !known == 0
            && match self.kind {
                Kind::FreeRunning(stack) => {
                    is_free_running
                        && unit::free_running_counter(&self.generation.free_running, stack, config)
                            .is_some()
                }
                _ => !is_free_running,
            }
    }

    fn allowed(&self, config: u64) -> Counters {
        let constraints = match self.kind {
            Kind::Iio(_) => self.generation.iio.constraints,
            _ => &[],
        };
        let constraint = constraints
            .iter()
            .find(|(events, _)| events.contains(&(config as u8)));
        constraint.map_or(Counters::ALL, |&(_, counters)| counters)
    }
}

pub(super) struct EventData {
    die: Die,
    config: u64,
    channel: Local<u64>,
    /// The channel's, when the event was last brought up to date.
    gaps: Local<u64>,
}

impl Cpu<'_> {
    fn unit_here(&self) -> Option<&Timer<Unit>> {
        self.pmu.unit(topology::die_of(CpuId::current()))
    }

    fn begin(&self, event: &Event, reading: Reading) {
        event.prev_count().set(reading.total);
        event.data().gaps.set(reading.gaps);
        event.set_running(true);
    }

    #[inline(always)]
    fn with_reading(&self, event: &Event, action: impl FnOnce(Reading)) {
        let EventData { die, channel, .. } = event.data();
        if let Some(unit) = self.pmu.unit(*die) {
            unit.exclusive(
                #[inline(always)]
                || unit.read(self.cpu, channel.get() as usize).map(action),
            );
        }
    }

    #[inline(always)]
    fn update(&self, event: &Event) {
        if !event.is_running() {
            return;
        }
        self.with_reading(
            event,
            #[inline(always)]
            |reading| {
                event
                    .count()
                    .add(reading.total.wrapping_sub(event.prev_count().get()));
                let gaps = reading.gaps.wrapping_sub(event.data().gaps.get());
                if gaps != 0 {
                    event.add_lost_samples(gaps);
                    event.data().gaps.set(reading.gaps);
                    self.pmu.dies.report_gap();
                }
                event.prev_count().set(reading.total);
            },
        );
    }
}

#[vtable]
impl perf::Driver for Uncore {
    type EventData = EventData;
    type CpuData = ();
    type Slots = perf::Slots<0>;

    fn event_init(pmu: &Pmu<Self>, request: &Request<'_, Self>) -> Result<EventData> {
        let Selection::Raw(config) = request.selection()? else {
            return Err(ENOENT);
        };
        if request.is_sampling() || request.has_extra_config() || !pmu.can_count(config) {
            return Err(EINVAL);
        }
        // A CPU that has never been online seems to be on die 0.
        let cpu = request.cpu().ok_or(EINVAL)?;
        let die = smp::is_online(cpu)
            .then(|| topology::die_of(cpu))
            .ok_or(ENODEV)?;
        let reader = pmu.reader(die).ok_or(EINVAL)?;

        let group = Iterator::chain(request.group().map(|event| event.data().config), [config]);
        if !matches!(pmu.kind, Kind::FreeRunning(_))
            && !seating::fit(group.map(|config| pmu.allowed(config)))
        {
            return Err(EINVAL);
        }
        request.move_to(reader);
        Ok(EventData {
            die,
            config,
            channel: Local::new(0),
            gaps: Local::new(0),
        })
    }

    fn add(cpu: &Cpu<'_>, event: Added<'_, Self>, start: bool) -> Result {
        let data = event.data();
        let unit = cpu.pmu.unit(data.die).ok_or(ENODEV)?;
        let channel = unit::attach(unit, cpu.cpu, data.config, |config| cpu.pmu.allowed(config))
            .ok_or(EAGAIN)?;
        data.channel.set(channel as u64);
        if let Some(reading) = unit.peek(channel).filter(|_| start) {
            cpu.begin(&event, reading);
        }
        Ok(())
    }

    fn del(cpu: &Cpu<'_>, event: &Event) {
        Self::stop(cpu, event);
        if let Some(unit) = cpu.pmu.unit(event.data().die) {
            unit::detach(unit, cpu.cpu, event.data().channel.get() as usize);
        }
    }

    fn start(cpu: &Cpu<'_>, event: &Event) {
        if !event.is_running() {
            cpu.with_reading(event, |reading| cpu.begin(event, reading));
        }
    }

    fn stop(cpu: &Cpu<'_>, event: &Event) {
        cpu.update(event);
        event.set_running(false);
    }

    fn read(cpu: &Cpu<'_>, event: &Event) {
        cpu.update(event);
    }

    fn enable(cpu: &Cpu<'_>) {
        cpu.unit_here()
            .inspect(|unit| unit.set_frozen(cpu.cpu, false));
    }

    fn disable(cpu: &Cpu<'_>) {
        cpu.unit_here()
            .inspect(|unit| unit.set_frozen(cpu.cpu, true));
    }
}
