// SPDX-License-Identifier: GPL-2.0

//! Which socket a CPU is in, and which CPU counts for a socket.
//!
//! A Xeon's PMUs number the dies of the whole machine from 0, in the order of their IDs. sysfs shows only
//! the IDs, which can have gaps, and only those of online CPUs.

use super::pmu::{Pmu, Socket};
use super::{decimal, list, read, Sysfs};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// How often something is tried that a CPU can spoil by coming or going.
pub const HOTPLUG_TRIES: usize = 100;

fn topology(sysfs: &Sysfs, cpu: u16) -> PathBuf {
    sysfs.path(&format!("devices/system/cpu/cpu{cpu}/topology"))
}

pub fn online(sysfs: &Sysfs) -> Result<Vec<u16>> {
    let path = sysfs.path("devices/system/cpu/online");
    read(&path, "a list of CPUs", list)
}

/// A number that changes each time that a CPU has been offline: the kernel makes its directory anew.
fn life(sysfs: &Sysfs, cpu: u16) -> Option<u64> {
    Some(topology(sysfs, cpu).metadata().ok()?.ino())
}

/// The CPUs on which some PMUs count, at one moment.
#[derive(Clone, PartialEq, Eq)]
pub struct Readers {
    masks: BTreeMap<String, Vec<u16>>,
    lives: BTreeMap<u16, Option<u64>>,
}

/// A CPU, for as long as it stays online.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Reader {
    pub cpu: u16,
    life: Option<u64>,
}

impl Readers {
    pub fn read(sysfs: &Sysfs, pmus: &[Pmu]) -> Result<Self> {
        let masks = pmus.iter().map(|pmu| Ok((pmu.name.clone(), pmu.cpus()?)));
        let masks: BTreeMap<_, _> = masks.collect::<Result<_>>()?;
        let cpus: BTreeSet<u16> = masks.values().flatten().copied().collect();
        let lives = cpus
            .into_iter()
            .map(|cpu| (cpu, life(sysfs, cpu)))
            .collect();
        Ok(Self { masks, lives })
    }

    pub fn of<'a>(&'a self, pmu: &str) -> impl Iterator<Item = Reader> + 'a {
        let cpus = self.masks.get(pmu).into_iter().flatten();
        cpus.map(|&cpu| Reader {
            cpu,
            life: self.lives[&cpu],
        })
    }
}

/// Which CPU counts for which socket.
#[derive(Clone)]
pub struct Placement {
    pub sockets: Sockets,
    pub readers: Readers,
    pmus: Vec<Pmu>,
}

impl Placement {
    /// `named` is how many sockets the PMUs' files speak of. The parts agree with each other, even
    /// while CPUs come and go.
    pub fn read(sysfs: &Sysfs, pmus: &[Pmu], named: usize) -> Result<Self> {
        // AMD's dies are the chiplets of its cores, and its PMUs serve a whole package.
        let by_die = !pmus.iter().any(|pmu| pmu.name.starts_with("amd_"));
        let mut tries = 1..HOTPLUG_TRIES;
        loop {
            let readers = Readers::read(sysfs, pmus)?;
            let cpus = online(sysfs)?;
            let sockets = Sockets::read(sysfs, &cpus, named, by_die);
            let is_steady = online(sysfs)? == cpus && Readers::read(sysfs, pmus)? == readers;
            if is_steady || tries.next().is_none() {
                return Ok(Self {
                    sockets: sockets?,
                    readers,
                    pmus: pmus.to_vec(),
                });
            }
        }
    }

    pub fn renew(&mut self, sysfs: &Sysfs) -> Result<()> {
        *self = Self::read(sysfs, &self.pmus, self.sockets.count)?;
        Ok(())
    }

    /// Only AMD's L3 has more than one.
    pub fn readers_in<'a>(
        &'a self,
        pmu: &str,
        socket: Socket,
    ) -> impl Iterator<Item = Reader> + 'a {
        let is_there = move |reader: &Reader| self.sockets.of(reader.cpu) == Some(socket);
        self.readers.of(pmu).filter(is_there)
    }

    pub fn reader(&self, pmu: &str, socket: Socket) -> Option<Reader> {
        self.readers_in(pmu, socket).next()
    }

    /// Whether some CPU counts for a PMU on a socket.
    pub fn counts(&self, pmu: &Pmu, socket: Socket) -> bool {
        self.reader(&pmu.name, socket).is_some()
    }

    /// Any CPU that counts for a socket.
    pub fn cpu_of(&self, socket: Socket) -> Option<u16> {
        let mut cpus = self.readers.lives.keys().copied();
        cpus.find(|&cpu| self.sockets.of(cpu) == Some(socket))
    }

    /// Whether a socket has a CPU that could count. Its last one leaves every PMU before it is offline, and its
    /// first is online before it has joined one.
    pub fn is_online(&self, socket: Socket) -> bool {
        match self.readers.lives.is_empty() {
            true => self.sockets.of_cpu.values().any(|&own| own == socket),
            false => self.cpu_of(socket).is_some(),
        }
    }
}

#[derive(Clone)]
pub struct Sockets {
    of_cpu: BTreeMap<u16, Socket>,
    /// How many sockets there are, as far as can be told.
    pub count: usize,
    /// Some online CPU's socket cannot be told.
    pub in_doubt: bool,
}

impl Sockets {
    fn read(sysfs: &Sysfs, online: &[u16], named: usize, by_die: bool) -> Result<Self> {
        let mut ids = BTreeMap::new();
        for &cpu in online {
            let id = |name| read(&topology(sysfs, cpu).join(name), "a number", decimal);
            match id("physical_package_id").and_then(|package| Ok((package, id("die_id")?))) {
                Ok((package, die)) => _ = ids.insert(cpu, (package, if by_die { die } else { 0 })),
                // It has gone offline since, and may be back already.
                Err(error) if error.is::<std::io::Error>() => {}
                Err(error) => return Err(error),
            }
        }
        Ok(Self::new(&ids, named))
    }

    /// `ids` holds each online CPU's package and die.
    fn new(ids: &BTreeMap<u16, (usize, usize)>, named: usize) -> Self {
        let dies: BTreeSet<_> = ids.values().collect();
        // An offline die may hide in any gap below this one.
        let socket = |id: &(usize, usize)| {
            let rank = dies.iter().position(|&die| die == id)?;
            let no_gap = dies
                .iter()
                .take(rank + 1)
                .enumerate()
                .all(|(n, die)| die.0 == n);
            (dies.len() >= named || no_gap).then_some(rank.try_into().ok()?)
        };
        let of_cpu: BTreeMap<_, _> = ids
            .iter()
            .filter_map(|(&cpu, id)| Some((cpu, socket(id)?)))
            .collect();
        Self {
            count: named.max(dies.len()).min(256),
            in_doubt: of_cpu.len() < ids.len(),
            of_cpu,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = Socket> {
        (0..=Socket::MAX).take(self.count)
    }

    fn of(&self, cpu: u16) -> Option<Socket> {
        self.of_cpu.get(&cpu).copied()
    }

    /// Whether some socket has since lost all of these CPUs. The PMUs' masks alone do not tell, for
    /// its last CPU leaves those while it still counts as online.
    pub fn has_lost_one(&self, sysfs: &Sysfs) -> Result<bool> {
        let cpus = online(sysfs)?.into_iter();
        let left: BTreeSet<_> = cpus.filter_map(|cpu| self.of(cpu)).collect();
        Ok(self.of_cpu.values().any(|socket| !left.contains(socket)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picks(ids: &[(usize, usize)], named: usize) -> Vec<Option<u16>> {
        let sockets = Sockets::new(&(0..).zip(ids.iter().copied()).collect(), named);
        sockets
            .all()
            .map(|socket| (0..4).find(|&cpu| sockets.of(cpu) == Some(socket)))
            .collect()
    }

    #[test]
    fn sockets_go_by_the_order_of_their_ids_and_not_of_their_cpus() {
        assert_eq!(
            picks(&[(0, 0), (8, 8), (4, 4)], 3),
            [Some(0), Some(2), Some(1)]
        );
        assert_eq!(
            picks(&[(0, 0), (1, 0), (0, 1), (1, 1)], 0),
            [0, 2, 1, 3].map(Some)
        );
    }

    #[test]
    fn a_socket_beyond_one_that_may_be_offline_is_not_guessed() {
        assert_eq!(picks(&[(0, 0), (1, 1)], 3), [Some(0), Some(1), None]);
        assert_eq!(picks(&[(0, 0), (2, 2)], 3), [Some(0), None, None]);
    }
}
