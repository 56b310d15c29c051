// SPDX-License-Identifier: GPL-2.0

//! A PMU's name and its directory in sysfs. Both are as `intel_uncore` has them, but for the files
//! `untrained`, `provider` and `last_refusal`, and for an `alias` by which perf finds its events.

use super::{
    count::{
        dies::Dies,
        pmu::{Connection, Uncore},
        refusal::Refusal,
    },
    hw::box_type::{BoxType, Place},
    topology::{BoxId, TypeId},
};
use crate::format::Field;
use crate::sys::{
    compat,
    perf::Pmu,
    smp,
    sysfs::{self, Group, Groups, Text},
    topology::{self, Die},
};
use kernel::{
    fmt::{self, Write},
    prelude::*,
    str::Formatter,
    sync::Arc,
};

/// Whether a name is one that a PMU here could have.
pub(super) fn is_our_name(name: &[u8]) -> bool {
    name.starts_with(b"uncore_")
}

/// One of a PMU's names.
#[derive(Clone, Copy)]
pub(super) struct Name {
    /// Without one, it goes by the number of its type.
    word: Option<&'static str>,
    id: BoxId,
    is_numbered: bool,
}

impl Name {
    /// The only box of a type that could have any number goes without its own.
    pub(super) fn new(id: BoxId, box_type: &BoxType, is_alone: bool) -> Self {
        let is_always_numbered = matches!(id.type_id, TypeId::LINK | TypeId::STACK)
            || matches!(
                box_type.place,
                Place::Functions { .. } | Place::FreeOfStacks(_)
            );
        Self {
            word: box_type.name,
            id,
            is_numbered: is_always_numbered || !is_alone,
        }
    }

    fn alias(self, pmu: &Uncore) -> Option<Self> {
        let listed = pmu
            .box_type
            .listed_as
            .filter(|&(_, first)| self.id.number >= first);
        let has_one = pmu.generation.layout.has_tables()
            && self.word.is_some()
            && matches!(self.id.type_id, TypeId::Programmable(_));
        has_one.then_some(Self {
            word: listed.map(|(word, _)| word),
            ..self
        })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.word, self.id.type_id) {
            (Some(word), _) => write!(out, "uncore_{word}")?,
            (None, TypeId::Programmable(type_id) | TypeId::FreeRunning(type_id)) => {
                write!(out, "uncore_type_{type_id}")?
            }
        }
        match self.is_numbered {
            true => write!(out, "_{}", self.id.number),
            false => Ok(()),
        }
    }
}

struct Cpumask(Arc<Pmu<Uncore>>);

impl Text for Cpumask {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        let cpus = smp::online_cpus()
            // The first test spares a register read for each of the other CPUs.
            .filter(|&cpu| self.0.dies.reader(topology::die_of(cpu)) == Some(cpu))
            .filter(|&cpu| self.0.reader(topology::die_of(cpu)).is_some())
            .map(u32::from);
        sysfs::write_list(out, cpus)
    }
}

struct DieFile(Arc<Pmu<Uncore>>, Die);

impl Text for DieFile {
    fn exists(&self) -> bool {
        self.0.connection(self.1).is_some()
    }

    fn show(&self, out: &mut Formatter<'_>) -> Result {
        let Self(pmu, die) = self;
        match pmu.connection(*die) {
            Some(Connection::Link(peer)) if pmu.is_trained(*die) == Some(true) => {
                write!(out, "upi_{},die_{}", peer.link.0, peer.die.0)?
            }
            Some(Connection::Pci(root)) => write!(out, "{:04x}:{:02x}", root.segment, root.bus)?,
            _ => return Err(compat::enolink()),
        }
        Ok(())
    }
}

/// The dies on which a link says that it has not trained.
struct Untrained(Arc<Pmu<Uncore>>);

impl Text for Untrained {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        let dies = self
            .0
            .dies
            .all()
            .filter(|&die| self.0.is_trained(die) == Some(false));
        sysfs::write_list(out, dies.map(|die| die.0))
    }
}

struct LastRefusal(Arc<Dies>);

impl Text for LastRefusal {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        Ok(out.write_str(self.0.refusal.get().map_or("none", Refusal::text))?)
    }
}

fn events(box_type: &BoxType) -> Result<Group> {
    let mut events = Group::new(Some(c"events"))?;
    for named in box_type.events {
        let mut add = |name: fmt::Arguments<'_>, umask: u8| -> Result {
            events.add(name, fmt!("event={:#04x},umask={umask:#04x}", named.event))?;
            if let Some(scale) = named.scale {
                events.add(fmt!("{name}.scale"), fmt!("{scale}"))?;
                events.add(fmt!("{name}.unit"), fmt!("MiB"))?;
            }
            Ok(())
        };
        match named.ports {
            None => add(fmt!("{}", named.name), named.umask)?,
            Some((count, step)) => (0..count).try_for_each(|port| {
                add(fmt!("{}{port}", named.name), named.umask + port * step)
            })?,
        }
    }
    Ok(events)
}

/// The files that all PMUs of a type have in common.
pub(super) fn describe_type(box_type: &BoxType, dies: &Arc<Dies>) -> Result<Arc<Groups>> {
    let mut own = Group::new(None)?;
    own.add(fmt!("provider"), fmt!("rpmu"))?;
    own.add_live(fmt!("last_refusal"), LastRefusal(dies.clone()))?;
    let mut groups = kernel::kvec![own, Field::group(box_type.format.iter().copied())?]?;
    if !box_type.events.is_empty() {
        groups.push(events(box_type)?, GFP_KERNEL)?;
    }
    Ok(Arc::new(Groups::new(groups)?, GFP_KERNEL)?)
}

pub(super) fn describe(pmu: &Arc<Pmu<Uncore>>, name: Name, of_type: Arc<Groups>) -> Result<Groups> {
    let mut own = Group::new(None)?;
    own.add_live(fmt!("cpumask"), Cpumask(pmu.clone()))?;
    if let Some(alias) = name.alias(pmu) {
        own.add(fmt!("alias"), fmt!("{alias}"))?;
    }
    if pmu.id.type_id == TypeId::LINK {
        own.add_live(fmt!("untrained"), Untrained(pmu.clone()))?;
    }
    let mut groups = kernel::kvec![own]?;
    if matches!(pmu.id.type_id, TypeId::LINK | TypeId::STACK) {
        // Last, and apart from the rest, since they are refreshed when a die comes online.
        let mut dies = Group::new(None)?;
        for die in pmu.dies.all() {
            dies.add_live(fmt!("die{}", die.0), DieFile(pmu.clone(), die))?;
        }
        groups.push(dies, GFP_KERNEL)?;
    }
    Groups::after(Some(of_type), groups)
}
