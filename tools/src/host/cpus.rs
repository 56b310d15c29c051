// SPDX-License-Identifier: GPL-2.0

//! Which socket a CPU is in.
//!
//! The PMUs number the dies of the whole machine from 0, in the order of their IDs. sysfs shows only
//! the IDs, which can have gaps, and only those of online CPUs.

use super::{decimal, list, pmu::Socket, read, Sysfs};
use anyhow::Result;
use std::collections::{BTreeMap, BTreeSet};

pub struct Sockets {
    of_cpu: BTreeMap<u16, Socket>,
    /// How many sockets there are, as far as can be told.
    pub count: usize,
    /// Some online CPU's socket cannot be told.
    pub in_doubt: bool,
}

impl Sockets {
    /// `named` is how many sockets the PMUs' files speak of.
    pub fn read(sysfs: &Sysfs, named: usize) -> Result<Self> {
        let directory = sysfs.path("devices/system/cpu");
        let mut ids = BTreeMap::new();
        for cpu in read(&directory.join("online"), "a list of CPUs", list)? {
            let id = |name| {
                read(
                    &directory.join(format!("cpu{cpu}/topology/{name}")),
                    "a number",
                    decimal,
                )
            };
            ids.insert(cpu, (id("physical_package_id")?, id("die_id")?));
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

    /// The one of `cpus` that is in `socket`.
    pub fn pick(&self, cpus: &[u16], socket: Socket) -> Option<u16> {
        cpus.iter()
            .copied()
            .find(|cpu| self.of_cpu.get(cpu) == Some(&socket))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn picks(ids: &[(usize, usize)], named: usize) -> Vec<Option<u16>> {
        let sockets = Sockets::new(&(0..).zip(ids.iter().copied()).collect(), named);
        sockets
            .all()
            .map(|socket| sockets.pick(&[0, 1, 2, 3], socket))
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
