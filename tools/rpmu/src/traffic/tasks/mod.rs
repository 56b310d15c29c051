// SPDX-License-Identifier: GPL-2.0

//! The rows of the processes and cgroups that read from memory, and one for what no task has read.

// Each of these uses only those above it.
mod events;

mod names;

mod watch;

mod ledger;

pub use ledger::By;

use super::memory::{
    self,
    channels::{self, Channel, LINE},
};
use super::meters::Meters;
use super::row::{Figure, Row, Sample, Table, Value};
use super::status::Status;
use super::subject::{Owner, Subject};
use super::topic::{About, Column, Topic, Unit::*};
use super::view;
use crate::host::{wiring::Wiring, Sysfs};
use anyhow::{Context, Result};
use ledger::{Account, Ledger};
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

pub const PROCESSES: Topic = Topic {
    name: "processes",
    about: About::Processes,
    columns: &[
        Column::new(
            "Local",
            "local",
            Bytes,
            "What the cores read for it from local memory",
        ),
        Column::new(
            "Remote",
            "remote",
            Bytes,
            "What the cores read for it from remote memory",
        ),
        Column::new(
            "Total",
            "total",
            AllBytes,
            "What is read for it from all memory",
        ),
        Column::new(
            "Remote",
            "remote",
            Share,
            "The share of its reads that remote memory serves",
        ),
    ],
    first_columns: 4,
    unit: ("GB", 1e9),
};

pub const CGROUPS: Topic = Topic {
    name: "cgroups",
    about: About::Cgroups,
    ..PROCESSES
};

const TOTAL: usize = 2;

/// The rings are emptied at least so often, so that a process is still there to be asked for its name.
const DRAIN_MS: u8 = 100;

/// A measurement of all tasks. It goes on whatever happens to the uncore's meters.
pub struct Tasks {
    ledger: Mutex<Ledger>,
    rings: Epoll,
}

/// A row whose total is all that the memory controllers read. None where nothing counts that.
fn controllers(wiring: &Wiring, meters: &mut Meters<'_>) -> Result<Option<Row>> {
    let mut all = Vec::new();
    for socket in wiring
        .placement
        .sockets
        .all()
        .filter(|_| memory::obstacle(wiring).is_none())
    {
        all.extend(channels::of_socket(wiring, meters, socket)?);
    }
    let seen = || all.iter().filter(|channel| channel.is_seen);
    let reads = Vec::from_iter(seen().flat_map(|channel| channel.reads.clone()));
    let status = match all.iter().any(Channel::is_missed) {
        true => Status::Partial,
        false => seen()
            .filter(|own| !own.is_doubtful)
            .map(|own| own.status)
            .fold(Status::Ok, Status::max),
    };
    Ok(reads.first().map(|first| {
        let figures = vec![
            Figure::Unknown,
            Figure::Unknown,
            Figure::Bytes(reads.clone()),
            Figure::Unknown,
        ];
        Row::new(
            Subject::Total { socket: 0 },
            status,
            Some(first.meter),
            figures,
        )
    }))
}

/// The busiest first, and last what is left of the `controllers`' reads.
fn samples(account: Account, nobody: Owner, controllers: Option<&Sample>) -> Vec<Sample> {
    let seconds = account.since.elapsed().as_secs_f64();
    let bytes = |lines: f64| Value {
        amount: lines * LINE,
        rate: lines * LINE / seconds,
    };
    let sample = |owner, status, values: [Option<Value>; 4]| Sample {
        subject: Subject::Owner(owner),
        status,
        values: values.into(),
        share: account.share,
        seconds: Some(seconds),
        speed: None,
    };
    let of_tasks = bytes(account.lines.values().flatten().sum());
    let row = |((owner, _), [local, remote]): (_, [f64; 2])| {
        let values = [
            bytes(local),
            bytes(remote),
            bytes(local + remote),
            Value::both(remote / (local + remote)),
        ];
        sample(owner, account.status, values.map(Some))
    };
    let mut rows = Vec::from_iter(account.lines.into_iter().map(row));
    view::sort(&mut rows, |row| row.traffic(&PROCESSES));

    let idle = bytes(account.of_no_task.iter().sum());
    let (rest, status) = match controllers.and_then(|own| Some((own.values[TOTAL]?, own.status))) {
        Some((all, status)) => {
            let amount = idle.amount.max(all.amount - of_tasks.amount);
            (
                Value {
                    amount,
                    rate: idle.rate.max(all.rate - of_tasks.rate),
                },
                status,
            )
        }
        None => (idle, Status::Partial),
    };
    rows.push(sample(
        nobody,
        status.max(account.status),
        [None, None, Some(rest), None],
    ));
    rows
}

impl Tasks {
    /// Starts a thread, which has the caller's mask of signals.
    pub fn start(sysfs: &Sysfs, wiring: &Wiring, tables: &[By]) -> Result<Arc<Self>> {
        let events = events::of(wiring).context("the events for a task's reads from memory are known only for the Xeons from Haswell to Granite Rapids and Sierra Forest, and from Zen 2 on")?;
        let rings = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let ledger = Mutex::new(Ledger::open(sysfs, events, tables, &rings)?);
        let this = Arc::new(Self { ledger, rings });
        let weak = Arc::downgrade(&this);
        std::thread::spawn(move || Self::keep_draining(&weak));
        Ok(this)
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// An error here is one in the next report too.
    fn keep_draining(this: &Weak<Self>) {
        while let Some(this) = this.upgrade() {
            _ = this.rings.wait(&mut [EpollEvent::empty(); 64], DRAIN_MS);
            _ = this.ledger().drain();
        }
    }

    /// One of those that it was started for.
    pub fn table(
        self: &Arc<Self>,
        by: By,
        wiring: &Wiring,
        meters: &mut Meters<'_>,
    ) -> Result<Table> {
        let (topic, nobody) = match by {
            By::Cgroup => (&CGROUPS, Owner::Cgroup { cgroup: None }),
            _ => (
                &PROCESSES,
                Owner::Process {
                    pid: None,
                    command: None,
                },
            ),
        };
        let (this, rows) = (self.clone(), Vec::from_iter(controllers(wiring, meters)?));
        Ok(Table::with(topic, rows, move |all| {
            let account = this.ledger().take(by, &this.rings)?;
            *all = samples(account, nobody.clone(), all.first());
            Ok(())
        }))
    }
}
