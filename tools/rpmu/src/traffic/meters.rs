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
use std::collections::HashMap;

/// An event select and its unit mask.
pub type Code = (u64, u64);

/// An event, by the names of its fields.
pub type Fields = Vec<(&'static str, u64)>;

/// A socket, and which of its CPUs that count for some PMU.
pub type Place = (Socket, usize);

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
    /// Tables that ask for the same group share it.
    numbers: HashMap<(String, Place, Vec<Fields>), usize>,
    /// Each event's `config`, which takes a file for each field to find.
    configs: HashMap<(String, Fields), u64>,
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
            numbers: HashMap::new(),
            configs: HashMap::new(),
        }
    }

    /// Others for the same host, with no group yet.
    pub fn others(&self) -> Self {
        Self::new(self.sysfs, &self.placement)
    }

    fn open(
        &mut self,
        pmu: &Pmu,
        (socket, nth): Place,
        configs: &[u64],
    ) -> Result<Result<Meter, Status>> {
        let reader_in = |placement: &Placement| placement.readers_in(&pmu.name, socket).nth(nth);
        let mut tries = 1..HOTPLUG_TRIES;
        loop {
            let Some(reader) = reader_in(&self.placement) else {
                return Ok(Err(Status::of_absent(self.placement.is_online(socket))));
            };
            let error = match Group::open(pmu.pmu_type()?, reader.cpu, configs) {
                Ok(group) => return Ok(Ok(Meter::new(group, pmu.name.clone(), reader))),
                Err(error) => error,
            };
            self.placement.renew(self.sysfs)?;
            if reader_in(&self.placement) == Some(reader) || tries.next().is_none() {
                return Err(explain(&error, &pmu.name, reader.cpu));
            }
        }
    }

    fn config(&mut self, pmu: &Pmu, fields: &Fields) -> Result<u64> {
        let key = (pmu.name.clone(), fields.clone());
        match self.configs.get(&key) {
            Some(&config) => Ok(config),
            None => Ok(*self.configs.entry(key).or_insert(pmu.encode(fields)?)),
        }
    }

    /// Starts a group of events, and returns a term for each.
    pub fn add(
        &mut self,
        pmu: &Pmu,
        place: Place,
        events: Vec<Fields>,
        factor: f64,
    ) -> Result<Vec<Term>> {
        let (count, key) = (events.len(), (pmu.name.clone(), place, events));
        let meter = self.numbers.get(&key).copied().unwrap_or(self.all.len());
        if meter == self.all.len() {
            let configs = key.2.iter().map(|fields| self.config(pmu, fields));
            let configs = configs.collect::<Result<Vec<_>>>()?;
            let opened = self.open(pmu, place, &configs)?;
            self.all.push(opened);
            self.numbers.insert(key, meter);
        }
        if !self.pmus.iter().any(|known| known.name == pmu.name) {
            self.pmus.push(pmu.clone());
        }
        Ok((0..count)
            .map(|event| Term {
                meter,
                event,
                factor,
            })
            .collect())
    }

    /// The same for events that have no other fields.
    pub fn terms(
        &mut self,
        pmu: &Pmu,
        socket: Socket,
        events: &[Code],
        factor: f64,
    ) -> Result<Vec<Term>> {
        // AMD's memory controllers have a mask of another name.
        let mask = if pmu.name.starts_with("amd_umc") {
            "rdwrmask"
        } else {
            "umask"
        };
        let fields = |&(event, umask): &Code| vec![("event", event), (mask, umask)];
        self.add(
            pmu,
            (socket, 0),
            events.iter().map(fields).collect(),
            factor,
        )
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
