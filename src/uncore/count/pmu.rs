// SPDX-License-Identifier: GPL-2.0

//! What perf calls.

use super::{
    boxes::{self, Hardware, PolledBox, Reading},
    dies::Dies,
};
use crate::assign::{Assignment, Constraint};
use crate::counter::CounterMask;
use crate::format::Field;
use crate::sys::{
    local::Local,
    pci::{Function, Monitor},
    percpu::ThisCpu,
    perf::{self, Added, Request, Selection},
    smp,
    timer::Timer,
    topology::{self, Die},
};
use crate::uncore::{
    chips::{BoxType, Generation, EVENT, UMASK},
    hw::{
        free_running::{self, Stack},
        pmon::{self, Pmon, Space},
        upi::Link,
    },
    topology::{Peer, RootBus, Wiring},
};
use kernel::{
    cpu::CpuId,
    prelude::*,
    sync::{Arc, SetOnce},
};

const ANY_COUNTER: Constraint = Constraint::one_of(CounterMask::new((1 << pmon::COUNTERS) - 1, 0));
const FREE_RUNNING: BoxType = BoxType {
    format: &[EVENT, UMASK],
    constraints: &[],
};

type Event = perf::Event<EventData>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::uncore) enum Kind {
    Upi(Link),
    Iio(Stack),
    FreeRunning(Stack),
}

/// What a box is connected to.
#[derive(Clone, Copy)]
pub(in crate::uncore) enum Connection {
    Link(Peer),
    Pci(RootBus),
}

/// Either part can turn up when the die's first CPU comes online.
#[derive(Default)]
struct OnDie {
    polled: SetOnce<Pin<KBox<Timer<PolledBox>>>>,
    connection: SetOnce<Connection>,
}

/// One link or stack, on every die that has it.
pub(in crate::uncore) struct Uncore {
    pub(in crate::uncore) kind: Kind,
    pub(in crate::uncore) generation: &'static Generation,
    pub(in crate::uncore) dies: Arc<Dies>,
    parts: KVec<OnDie>,
}

impl Uncore {
    pub(in crate::uncore) fn new(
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
        let Generation {
            layout,
            protocol,
            free_running,
            ..
        } = self.generation;
        let space = match self.kind {
            Kind::Upi(link) => {
                let function = Function::at(wiring.link(die, link)?.location)?;
                Space::Config(Monitor::new(function)?, &layout.upi)
            }
            Kind::Iio(stack) => Space::Msrs(wiring.stack_box(die, stack)?),
            Kind::FreeRunning(stack) => return Some(Hardware::FreeRunning(free_running, stack)),
        };
        Some(Hardware::Programmable(Pmon { protocol, space }))
    }

    /// Takes on what is new in `wiring`. Returns whether there is a new connection.
    pub(in crate::uncore) fn adopt(&self, wiring: &Wiring) -> Result<bool> {
        let mut news = false;
        for (die, part) in self.dies.all().zip(&self.parts) {
            if part.polled.as_ref().is_none() {
                let Some(hardware) = self.hardware(wiring, die) else {
                    continue;
                };
                part.polled.populate(PolledBox::new(hardware)?);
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

    pub(in crate::uncore) fn box_on(&self, die: Die) -> Option<&Timer<PolledBox>> {
        Some(self.parts.get(die.0 as usize)?.polled.as_ref()?)
    }

    pub(in crate::uncore) fn connection(&self, die: Die) -> Option<Connection> {
        self.parts.get(die.0 as usize)?.connection.copy()
    }

    /// The CPU that counts for a die, if there is anything to count.
    pub(in crate::uncore) fn reader(&self, die: Die) -> Option<CpuId> {
        self.dies
            .reader(die)
            .filter(|_| self.box_on(die).is_some_and(|polled| polled.is_up()))
    }

    fn box_type(&self) -> &'static BoxType {
        match self.kind {
            Kind::Upi(_) => &self.generation.upi,
            Kind::Iio(_) => &self.generation.iio,
            Kind::FreeRunning(_) => &FREE_RUNNING,
        }
    }

    pub(in crate::uncore) fn format(&self) -> impl Iterator<Item = Field> {
        self.box_type().format.iter().copied()
    }

    fn can_count(&self, config: u64) -> bool {
        let is_free_running = config as u8 == free_running::EVENT;
        Field::covers(self.format(), config)
            && match self.kind {
                Kind::FreeRunning(stack) => {
                    is_free_running
                        && self
                            .generation
                            .free_running
                            .counter(stack, config)
                            .is_some()
                }
                _ => !is_free_running,
            }
    }

    fn constraint(&self, config: u64) -> Constraint {
        let mut constraints = self.box_type().constraints.iter();
        let own = constraints.find(|(events, _)| events.contains(&(config as u8)));
        own.map_or(ANY_COUNTER, |&(_, constraint)| constraint)
    }

    /// The box on this CPU's die.
    pub(in crate::uncore) fn box_here(&self, _cpu: &ThisCpu) -> Option<&Timer<PolledBox>> {
        self.box_on(topology::die_of(CpuId::current()))
    }

    #[inline(always)]
    fn with_reading(&self, cpu: &ThisCpu, event: &Event, action: impl FnOnce(Reading)) {
        let EventData { die, total, .. } = event.data();
        if let Some(polled) = self.box_on(*die) {
            polled.exclusive(
                #[inline(always)]
                || polled.read(cpu, total.get() as usize).map(action),
            );
        }
    }

    #[inline(always)]
    fn update(&self, cpu: &ThisCpu, event: &Event) {
        if !event.is_running() {
            return;
        }
        self.with_reading(
            cpu,
            event,
            #[inline(always)]
            |reading| {
                event
                    .count()
                    .add(reading.events.wrapping_sub(event.prev_count().get()));
                let gaps = reading.gaps.wrapping_sub(event.data().gaps.get());
                if gaps != 0 {
                    event.add_lost_samples(gaps);
                    event.data().gaps.set(reading.gaps);
                    self.dies.gap.give();
                }
                event.prev_count().set(reading.events);
            },
        );
    }
}

pub(in crate::uncore) struct EventData {
    die: Die,
    config: u64,
    /// Which of its box's totals the event reads.
    total: Local<u64>,
    /// That total's, when the event was last brought up to date.
    gaps: Local<u64>,
}

fn begin(event: &Event, reading: Reading) {
    event.prev_count().set(reading.events);
    event.data().gaps.set(reading.gaps);
    event.set_running(true);
}

#[vtable]
impl perf::Driver for Uncore {
    type Data = EventData;

    fn event_init(&self, request: &Request<'_, EventData>) -> Result<EventData> {
        let attr = request.attr();
        let Selection::Raw(config) = attr.selection()? else {
            return Err(ENOENT);
        };
        if attr.is_sampling()
            || attr.config1() != 0
            || attr.has_later_config()
            || !self.can_count(config)
        {
            return Err(EINVAL);
        }
        // A CPU that has never been online seems to be on die 0.
        let cpu = request.cpu().ok_or(EINVAL)?;
        let die = smp::is_online(cpu)
            .then(|| topology::die_of(cpu))
            .ok_or(ENODEV)?;
        let reader = self.reader(die).ok_or(EINVAL)?;

        if !matches!(self.kind, Kind::FreeRunning(_)) {
            let group = Iterator::chain(request.group().map(|event| event.data().config), [config]);
            Assignment::find(group.map(|config| self.constraint(config))).ok_or(EINVAL)?;
        }
        request.move_to(reader);
        Ok(EventData {
            die,
            config,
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
        let polled = self.box_on(data.die).ok_or(ENODEV)?;
        let total = boxes::attach(polled, cpu, data.config, |config| self.constraint(config))
            .ok_or(EAGAIN)?;
        data.total.set(total as u64);
        if let Some(reading) = polled.peek(total).filter(|_| start) {
            begin(event, reading);
        }
        Ok(())
    }

    fn del(&self, cpu: &ThisCpu, event: &Event) {
        self.stop(cpu, event);
        if let Some(polled) = self.box_on(event.data().die) {
            boxes::detach(polled, cpu, event.data().total.get() as usize);
        }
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

    fn read(&self, cpu: &ThisCpu, event: &Event) {
        self.update(cpu, event);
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
