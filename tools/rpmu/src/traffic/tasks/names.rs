// SPDX-License-Identifier: GPL-2.0

//! What processes and cgroups are called, also once they have gone.

use crate::host::{cgroups, Sysfs};
use perf_event_open_sys::bindings as perf;
use rpmu_abi::ring::Record;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// For so long after its exit, a process may still have a record in some ring. Then its ID is another's.
const LINGER: Duration = Duration::from_secs(2);

/// A process's ID, and a number that no other process with that ID has had.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Process(pub u32, u64);

#[derive(Default)]
struct Entry {
    name: Option<String>,
    exited: Option<Instant>,
}

impl Entry {
    fn has_gone(&self) -> bool {
        self.exited.is_some_and(|then| then.elapsed() > LINGER)
    }
}

/// The two IDs in a word of a record.
pub fn halves(word: u64) -> [u32; 2] {
    [word as u32, (word >> 32) as u32]
}

fn text(words: &[u64]) -> String {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes());
    String::from_utf8_lossy(&Vec::from_iter(bytes.take_while(|&byte| byte != 0))).into_owned()
}

/// No process is looked up before it has read from memory, so idle ones cost nothing.
#[derive(Default)]
pub struct Names {
    latest: HashMap<u32, Process>,
    processes: HashMap<Process, Entry>,
    seen: u64,
    cgroups: HashMap<u64, String>,
    /// How many of those there were at the last look.
    found: usize,
}

impl Names {
    fn entry(&mut self, pid: u32) -> (Process, &mut Entry) {
        let known = self
            .latest
            .get(&pid)
            .filter(|own| !self.processes[own].has_gone());
        let process = known.copied().unwrap_or_else(|| {
            self.seen += 1;
            self.latest.insert(pid, Process(pid, self.seen));
            Process(pid, self.seen)
        });
        (process, self.processes.entry(process).or_default())
    }

    /// The process that has this ID now.
    pub fn identify(&mut self, pid: u32) -> Process {
        let (process, entry) = self.entry(pid);
        if entry.name.is_none() {
            let name = std::fs::read(format!("/proc/{pid}/comm")).ok();
            entry.name = name.map(|own| {
                String::from_utf8_lossy(own.strip_suffix(b"\n").unwrap_or(&own)).into_owned()
            });
        }
        process
    }

    pub fn of_process(&self, process: Process) -> Option<String> {
        self.processes.get(&process)?.name.clone()
    }

    /// Takes in the records of all rings, which keep no order among each other.
    pub fn note<'a>(&mut self, records: impl Iterator<Item = &'a Record>) {
        let mut forks = Vec::new();
        for record in records {
            let Record::Other(record_type, words) = record else {
                continue;
            };
            match (*record_type, &words[..]) {
                (perf::PERF_RECORD_COMM, &[ids, ref name @ ..])
                    if halves(ids)[0] == halves(ids)[1] =>
                {
                    self.entry(ids as u32).1.name = Some(text(name));
                }
                (perf::PERF_RECORD_FORK, &[pids, _, time]) => forks.push((time, halves(pids))),
                (perf::PERF_RECORD_EXIT, &[pids, tids, _]) if pids as u32 == tids as u32 => {
                    self.entry(pids as u32).1.exited = Some(Instant::now());
                }
                (perf::PERF_RECORD_CGROUP, &[id, ref path @ ..]) => {
                    _ = self.cgroups.insert(id, text(path))
                }
                _ => {}
            }
        }
        forks.sort_unstable();
        for (_, [child, parent]) in forks {
            if child != parent && self.entry(child).1.name.is_none() {
                let parent = self.identify(parent);
                self.entry(child).1.name = self.of_process(parent);
            }
        }
    }

    /// Looks at the cgroups that there are, unless all of the `wanted` are known.
    pub fn find_cgroups(&mut self, sysfs: &Sysfs, mut wanted: impl Iterator<Item = u64>) {
        if self.cgroups.is_empty() || wanted.any(|id| !self.cgroups.contains_key(&id)) {
            let paths = cgroups::paths(sysfs);
            self.found = paths.len();
            self.cgroups.extend(paths);
        }
    }

    pub fn of_cgroup(&self, id: u64) -> String {
        self.cgroups
            .get(&id)
            .cloned()
            .unwrap_or_else(|| format!("cgroup {id}"))
    }

    /// Forgets what has gone. If records were lost, some of that has had no exit.
    pub fn tidy(&mut self, sysfs: &Sysfs, has_lost_records: bool) {
        let is_there = |pid| std::fs::exists(format!("/proc/{pid}")).is_ok_and(|is| is);
        self.processes.retain(|process, entry| {
            !entry.has_gone() && (!has_lost_records || is_there(process.0))
        });
        self.latest
            .retain(|_, process| self.processes.contains_key(process));
        if self.cgroups.len() > 2 * self.found + 1000 {
            self.cgroups.clear();
            self.find_cgroups(sysfs, [].into_iter());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Beyond any that Linux gives.
    const PID: u64 = 1 << 30;

    fn named(pid: u64, tid: u64, name: &[u8; 8]) -> Record {
        Record::Other(
            perf::PERF_RECORD_COMM,
            vec![pid | (tid << 32), u64::from_le_bytes(*name)],
        )
    }

    fn forked(child: u64, parent: u64, time: u64) -> Record {
        Record::Other(
            perf::PERF_RECORD_FORK,
            vec![child | (parent << 32), child, time],
        )
    }

    #[test]
    fn a_name_comes_from_the_process_or_its_forebears_in_any_order() {
        let mut names = Names::default();
        let records = [
            forked(PID + 2, PID + 1, 2),
            named(PID + 3, PID + 3, b"cc\0\0\0\0\0\0"),
            forked(PID + 3, PID, 3),
            forked(PID + 1, PID, 1),
            named(PID, PID, b"make\0\0\0\0"),
            named(PID, PID + 9, b"thread\0\0"),
        ];
        names.note(records.iter());
        let found = [0, 1, 2, 3].map(|more| {
            let process = names.identify(PID as u32 + more);
            names.of_process(process).unwrap()
        });
        assert_eq!(found, ["make", "make", "make", "cc"]);
    }

    #[test]
    fn an_id_that_is_used_again_is_another_process() {
        let mut names = Names::default();
        let first = names.identify(PID as u32);
        names.entry(PID as u32).1.exited = Instant::now().checked_sub(2 * LINGER);
        assert!(names.identify(PID as u32) != first);
        names.tidy(&Sysfs::from_environment(), false);
        assert_eq!((names.processes.len(), names.latest.len()), (1, 1));
    }
}
