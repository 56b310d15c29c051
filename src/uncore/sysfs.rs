// SPDX-License-Identifier: GPL-2.0

//! A PMU's name and its directory in sysfs. Both are as `intel_uncore` has them, but for the
//! file `provider`, by which a tool tells the two drivers apart.

use super::{
    count::pmu::{Connection, Kind, Uncore},
    hw::free_running::{self, FreeRunning},
    topology::Boxes,
};
use crate::format::Field;
use crate::supported::pci::discovery;
use crate::sys::{
    compat,
    perf::Pmu,
    smp,
    sysfs::{self, Group, Groups, Text},
    topology::{self, Die},
};
use kernel::{
    fmt::Write,
    prelude::*,
    str::{CString, Formatter},
    sync::Arc,
};

/// Whether a name is one that a PMU here could have.
pub(super) fn is_our_name(name: &[u8]) -> bool {
    name.starts_with(b"uncore_upi") || name.starts_with(b"uncore_iio")
}

pub(super) fn name(kind: Kind) -> Result<CString> {
    let (word, number) = match kind {
        Kind::Upi(link) => ("upi", link.0),
        Kind::Iio(stack) => ("iio", stack.0),
        Kind::FreeRunning(stack) => ("iio_free_running", stack.0),
    };
    CString::try_from_fmt(fmt!("uncore_{word}_{number}"))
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
        let is_up = pmu.box_on(*die).is_some_and(|polled| polled.is_up());
        match pmu
            .connection(*die)
            .filter(|_| is_up)
            .ok_or_else(compat::enolink)?
        {
            Connection::Link(peer) => write!(out, "upi_{},die_{}", peer.link.0, peer.die.0)?,
            Connection::Pci(root) => write!(out, "{:04x}:{:02x}", root.segment, root.bus)?,
        }
        Ok(())
    }
}

fn free_running_events(spec: &FreeRunning) -> Result<Group> {
    let mut events = Group::new(Some(c"events"))?;
    let (event, clock) = (free_running::EVENT, free_running::CLOCK);
    events.add(fmt!("ioclk"), fmt!("event={event:#x},umask={clock:#x}"))?;
    for ports in spec.events {
        for port in 0..ports.count {
            let (name, umask) = (ports.name, ports.first_umask + port * ports.umask_step);
            events.add(
                fmt!("{name}{port}"),
                fmt!("event={event:#x},umask={umask:#x}"),
            )?;
            if ports.is_bandwidth {
                events.add(fmt!("{name}{port}.scale"), fmt!("{}", spec.scale))?;
                events.add(fmt!("{name}{port}.unit"), fmt!("MiB"))?;
            }
        }
    }
    Ok(events)
}

pub(super) fn describe(pmu: &Arc<Pmu<Uncore>>) -> Result<Groups> {
    let format = Field::group(pmu.format())?;
    let mut own = Group::new(None)?;
    own.add_live(fmt!("cpumask"), Cpumask(pmu.clone()))?;
    own.add(fmt!("provider"), fmt!("rpmu"))?;

    let (box_type, number) = match pmu.kind {
        Kind::Upi(link) => (discovery::UPI, link.0),
        Kind::Iio(stack) => (discovery::IIO, stack.0),
        Kind::FreeRunning(_) => {
            let events = free_running_events(&pmu.generation.free_running)?;
            return Groups::new(kernel::kvec![own, format, events]?);
        }
    };
    if matches!(pmu.generation.layout.boxes, Boxes::Discovered) {
        own.add(fmt!("alias"), fmt!("uncore_type_{box_type}_{number}"))?;
    }
    // Last, and apart from the rest, since they are refreshed when a die comes online.
    let mut dies = Group::new(None)?;
    for die in pmu.dies.all() {
        dies.add_live(fmt!("die{}", die.0), DieFile(pmu.clone(), die))?;
    }
    Groups::new(kernel::kvec![own, format, dies]?)
}
