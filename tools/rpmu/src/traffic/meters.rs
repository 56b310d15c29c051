// SPDX-License-Identifier: GPL-2.0

//! All the groups of a measurement.

use super::group::{explain, Group};
use super::meter::{Meter, Reading};
use super::row::Term;
use super::status::Status;
use crate::host::cpus::{Placement, Readers, HOTPLUG_TRIES};
use crate::host::pmu::{Pmu, Socket};
use crate::host::Sysfs;
use anyhow::Result;

pub struct Meters<'a> {
    sysfs: &'a Sysfs,
    /// As the wiring had it.
    first: Placement,
    /// The latest that is known.
    placement: Placement,
    /// Those that are in use.
    pmus: Vec<Pmu>,
    /// For each, why there is none.
    all: Vec<Result<Meter, Status>>,
}

impl<'a> Meters<'a> {
    pub fn new(sysfs: &'a Sysfs, placement: &Placement) -> Self {
        let (first, placement) = (placement.clone(), placement.clone());
        Self {
            sysfs,
            first,
            placement,
            pmus: Vec::new(),
            all: Vec::new(),
        }
    }

    fn open(
        &mut self,
        pmu: &Pmu,
        socket: Socket,
        configs: &[u64],
    ) -> Result<Result<Meter, Status>> {
        let mut tries = 1..HOTPLUG_TRIES;
        loop {
            let Some(reader) = self.placement.reader(&pmu.name, socket) else {
                let is_online = self.placement.sockets.is_online(socket);
                return Ok(Err(if is_online {
                    Status::Hidden
                } else {
                    Status::Offline
                }));
            };
            let error = match Group::open(pmu.pmu_type()?, reader.cpu, configs) {
                Ok(group) => return Ok(Ok(Meter::new(group, pmu.name.clone(), reader))),
                Err(error) => error,
            };
            self.placement.renew(self.sysfs)?;
            if self.placement.reader(&pmu.name, socket) == Some(reader) || tries.next().is_none() {
                return Err(explain(&error, &pmu.name, reader.cpu));
            }
        }
    }

    /// Starts a group of events, each given by its fields, and returns its number.
    pub fn add(&mut self, pmu: &Pmu, socket: Socket, events: &[Vec<(&str, u64)>]) -> Result<usize> {
        let configs = events
            .iter()
            .map(|fields| pmu.encode(fields))
            .collect::<Result<Vec<_>>>()?;
        let meter = self.open(pmu, socket, &configs)?;
        self.all.push(meter);
        if !self.pmus.iter().any(|known| known.name == pmu.name) {
            self.pmus.push(pmu.clone());
        }
        Ok(self.all.len() - 1)
    }

    /// Starts a group of events, each given by its select and unit mask. Returns a term for each.
    pub fn terms(
        &mut self,
        pmu: &Pmu,
        socket: Socket,
        events: &[(u64, u64)],
        factor: f64,
    ) -> Result<Vec<Term>> {
        // AMD's memory controllers have a mask of another name.
        let mask = if pmu.name.starts_with("amd_umc") {
            "rdwrmask"
        } else {
            "umask"
        };
        let fields: Vec<_> = events
            .iter()
            .map(|&(event, umask)| vec![("event", event), (mask, umask)])
            .collect();
        let meter = self.add(pmu, socket, &fields)?;
        Ok((0..events.len())
            .map(|event| Term {
                meter,
                event,
                factor,
            })
            .collect())
    }

    fn read(&mut self) -> Result<()> {
        // By CPU, so that the process need go to each at most once.
        let mut meters: Vec<_> = self.all.iter_mut().flatten().collect();
        meters.sort_by_key(|meter| meter.reader.cpu);
        meters.into_iter().try_for_each(Meter::read)
    }

    pub fn begin(&mut self) -> Result<()> {
        self.read()?;
        self.all.iter_mut().flatten().for_each(Meter::begin);
        Ok(())
    }

    /// What each has counted since the last time, and whether they all had better be opened anew.
    pub fn take(&mut self) -> Result<(Vec<Result<Reading, Status>>, bool)> {
        self.read()?;
        // Afterwards, so that it shows any move that has begun before a read.
        let readers = Readers::read(self.sysfs, &self.pmus)?;
        let take = |meter: &mut Result<Meter, Status>| {
            meter.as_mut().map_err(|status| *status)?.take(&readers)
        };
        let readings = self.all.iter_mut().map(take).collect();
        let has_changed = |pmu: &Pmu| !readers.of(&pmu.name).eq(self.first.readers.of(&pmu.name));
        let is_stale = self.pmus.iter().any(has_changed)
            || self.first.sockets.has_lost_one(self.sysfs)?
            || self
                .all
                .iter()
                .flatten()
                .any(|meter| meter.is_stale(&readers));
        Ok((readings, is_stale))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::fake::Fake;

    #[test]
    fn meters_that_were_opened_as_a_socket_went_offline_are_stale_once_it_has_gone() {
        let fake = Fake::empty();
        for (cpu, socket) in ["0", "1", "1"].into_iter().enumerate() {
            let topology = format!("sys/devices/system/cpu/cpu{cpu}/topology");
            fake.write(&format!("{topology}/physical_package_id"), socket);
            fake.write(&format!("{topology}/die_id"), socket);
        }
        let set_online = |cpus| fake.write("sys/devices/system/cpu/online", cpus);
        set_online("0-2");
        let sysfs = &fake.system.sysfs;
        let mut meters = Meters::new(sysfs, &Placement::read(sysfs, &[], 2).unwrap());
        for (cpus, is_stale) in [("0-2", false), ("0,2", false), ("0", true)] {
            set_online(cpus);
            assert_eq!(meters.take().unwrap().1, is_stale, "{cpus}");
        }
    }
}
