// SPDX-License-Identifier: GPL-2.0

//! The reads of all CPUs, added up for each table that is wanted.

use super::events::Events;
use super::names::{Names, Process};
use super::watch::Watch;
use crate::host::{cpus, pmu::Pmu, Sysfs};
use crate::traffic::group::explain;
use crate::traffic::status::Status;
use crate::traffic::subject::Owner;
use anyhow::{anyhow, Result};
use nix::sys::epoll::{Epoll, EpollEvent, EpollFlags};
use std::collections::BTreeMap;
use std::time::Instant;

/// What a table has a row for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum By {
    Process,
    /// All processes with one name.
    Command,
    Cgroup,
}

/// A table's figures since it was last taken.
pub struct Account {
    by: By,
    pub since: Instant,
    /// Local and remote, as are the next. Two processes can have had one ID and one name.
    pub lines: BTreeMap<(Owner, Option<Process>), [f64; 2]>,
    pub of_no_task: [f64; 2],
    pub status: Status,
    /// The least share of the time for which a CPU has counted.
    pub share: f64,
}

impl Account {
    fn new(by: By) -> Self {
        Self {
            by,
            since: Instant::now(),
            lines: BTreeMap::new(),
            of_no_task: [0.0; 2],
            status: Status::Ok,
            share: 1.0,
        }
    }

    fn of(&mut self, (process, cgroup): (Process, u64), names: &Names) -> &mut [f64; 2] {
        let command = || names.of_process(process);
        let key = match self.by {
            By::Process => (
                Owner::Process {
                    pid: Some(process.0),
                    command: command(),
                },
                Some(process),
            ),
            By::Command => (
                Owner::Process {
                    pid: None,
                    command: command().or(Some("?".into())),
                },
                None,
            ),
            By::Cgroup => (
                Owner::Cgroup {
                    cgroup: Some(names.of_cgroup(cgroup)),
                },
                None,
            ),
        };
        self.lines.entry(key).or_default()
    }
}

pub struct Ledger {
    sysfs: Sysfs,
    events: Events,
    watches: BTreeMap<u16, Watch>,
    names: Names,
    accounts: Vec<Account>,
}

impl Ledger {
    /// `rings` is told of each ring.
    pub fn open(sysfs: &Sysfs, events: Events, tables: &[By], rings: &Epoll) -> Result<Self> {
        let mut this = Self {
            sysfs: sysfs.clone(),
            events,
            watches: BTreeMap::new(),
            names: Names::default(),
            accounts: tables.iter().copied().map(Account::new).collect(),
        };
        this.watch_new_cpus(rings)?;
        if this.has_cgroups() {
            this.names.find_cgroups(sysfs, [].into_iter());
        }
        Ok(this)
    }

    fn has_cgroups(&self) -> bool {
        self.accounts.iter().any(|account| account.by == By::Cgroup)
    }

    /// Beside the built-in driver, whichever of the two has the counters. With neither in use it is that one, so that
    /// plain `perf` goes on working.
    fn watch(&self, cpu: u16) -> Result<Option<Watch>> {
        let mut failure = anyhow!("there is no core PMU");
        for pmu in ["cpu", "rpmu"]
            .into_iter()
            .filter_map(|name| Pmu::named(&self.sysfs, name))
        {
            match Watch::open(pmu.pmu_type()?, cpu, self.events, self.has_cgroups()) {
                Ok(watch) => return Ok(Some(watch)),
                // It has gone offline since.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => return Ok(None),
                Err(error) => {
                    failure = explain(&error, &pmu.name, cpu);
                    if error.raw_os_error() != Some(libc::EBUSY) {
                        break;
                    }
                }
            }
        }
        Err(failure)
    }

    /// Returns whether there were any.
    fn watch_new_cpus(&mut self, rings: &Epoll) -> Result<bool> {
        let mut new = cpus::online(&self.sysfs)?;
        new.retain(|cpu| !self.watches.contains_key(cpu));
        for &cpu in &new {
            if let Some(watch) = self.watch(cpu)? {
                rings.add(
                    &watch.leader,
                    EpollEvent::new(EpollFlags::EPOLLIN | EpollFlags::EPOLLET, 0),
                )?;
                self.watches.insert(cpu, watch);
            }
        }
        Ok(!new.is_empty())
    }

    /// Empties the rings.
    pub fn drain(&mut self) -> Result<()> {
        let records = self.watches.values_mut().map(Watch::take_records);
        let records = records.collect::<Result<Vec<_>>>()?;
        self.names.note(records.iter().flatten());
        for (watch, own) in self.watches.values_mut().zip(&records) {
            watch.follow(own, &mut self.names);
        }
        Ok(())
    }

    /// Moves all that has been counted into the accounts.
    fn settle(&mut self, rings: &Epoll) -> Result<()> {
        let totals = self
            .watches
            .values()
            .map(Watch::read)
            .collect::<Result<Vec<_>>>()?;
        self.drain()?;
        if self.has_cgroups() {
            let owners = self
                .watches
                .values()
                .flat_map(|watch| watch.lines.keys().flatten());
            self.names
                .find_cgroups(&self.sysfs, owners.map(|&(_, cgroup)| cgroup));
        }
        let (mut has_lost_records, mut shares) = (false, Vec::new());
        for (watch, totals) in self.watches.values_mut().zip(&totals) {
            let share = totals.as_ref().map_or(1.0, |totals| watch.share(totals));
            let scale = if share > 0.0 { 1.0 / share } else { 1.0 };
            for (whose, lines) in watch.lines.drain() {
                for account in &mut self.accounts {
                    let sums = match whose {
                        Some(whose) => account.of(whose, &self.names),
                        None => &mut account.of_no_task,
                    };
                    *sums = [0, 1].map(|n| sums[n] + lines[n] as f64 * scale);
                }
            }
            has_lost_records |= std::mem::take(&mut watch.has_lost_records);
            shares.push(share);
        }
        self.names.tidy(&self.sysfs, has_lost_records);

        let mut are_whole = totals.iter().map(Option::is_some);
        self.watches.retain(|_, _| are_whole.next() == Some(true));
        // Nobody has counted a CPU from when it came online until now.
        let has_missed_some =
            self.watch_new_cpus(rings)? || has_lost_records || !self.events.are_whole;
        let least = shares.iter().copied().fold(1.0, f64::min);
        let status = match least {
            _ if shares.iter().all(|&share| share == 0.0) => Status::Starved,
            _ if has_missed_some || least == 0.0 => Status::Partial,
            ..1.0 => Status::Multiplexed,
            _ => Status::Ok,
        };
        for account in &mut self.accounts {
            (account.status, account.share) =
                (account.status.max(status), account.share.min(least));
        }
        Ok(())
    }

    /// Ends the account of one of the tables, and begins its next.
    pub fn take(&mut self, by: By, rings: &Epoll) -> Result<Account> {
        self.settle(rings)?;
        let own = self.accounts.iter_mut().find(|account| account.by == by);
        Ok(own.map_or(Account::new(by), |own| {
            std::mem::replace(own, Account::new(by))
        }))
    }
}
