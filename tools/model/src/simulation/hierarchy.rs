// SPDX-License-Identifier: GPL-2.0

//! The caches of all CPUs, kept coherent.
//!
//! No CPU touches another's caches. Each line of memory has a [`State`] with a version, and a write
//! makes the other copies stale by counting that up. Two CPUs that race there can lose a miss.

use super::cache::{Cache, Held, Lookup};
use super::rivalry::{Rival, Trail};
use crate::machine::Machine;
use crate::outcomes::Source;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// In KiB.
const L1_SIZE: usize = 32;
const L2_SIZE: usize = 1024;
const L3_SIZE: usize = 8192;

/// The states are made for so many lines at a time.
const LINES_PER_REGION: usize = 1 << 18;
const REGIONS: usize = (1 << 32) / LINES_PER_REGION;

/// A version, an owner and three flags.
#[derive(Clone, Copy, PartialEq, Eq)]
struct State(u32);

impl State {
    const VERSION: u32 = (1 << 19) - 1;
    const OWNER_SHIFT: u32 = 22;
    /// Some CPU has a copy: the owner was the first, or has written it last.
    const HELD: u32 = 1 << 19;
    /// Others have copies too.
    const SHARED: u32 = 1 << 20;
    /// Only the owner has the data.
    const MODIFIED: u32 = 1 << 21;

    fn new(version: u32, owner: usize, flags: u32) -> Self {
        Self((version & Self::VERSION) | ((owner as u32) << Self::OWNER_SHIFT) | flags)
    }

    fn version(self) -> u32 {
        self.0 & Self::VERSION
    }

    fn owner(self) -> usize {
        (self.0 >> Self::OWNER_SHIFT) as usize
    }

    fn is(self, flag: u32) -> bool {
        self.0 & flag != 0
    }
}

/// What the CPUs share.
pub struct Hierarchy {
    machine: Machine,
    states: Box<[OnceLock<Box<[AtomicU32]>>]>,
    /// By socket.
    last_levels: Vec<OnceLock<Mutex<Cache>>>,
    /// By CPU.
    trails: Vec<Trail>,
}

impl Hierarchy {
    pub(crate) fn new(machine: &Machine) -> Self {
        Self {
            machine: machine.clone(),
            trails: (0..machine.cpu_count()).map(|_| Trail::default()).collect(),
            states: (0..REGIONS).map(|_| OnceLock::new()).collect(),
            last_levels: machine.sockets.iter().map(|_| OnceLock::new()).collect(),
        }
    }

    #[inline]
    fn state(&self, line: u32) -> &AtomicU32 {
        let (region, index) = (
            line as usize / LINES_PER_REGION,
            line as usize % LINES_PER_REGION,
        );
        let new = || (0..LINES_PER_REGION).map(|_| AtomicU32::new(0)).collect();
        &self.states[region].get_or_init(new)[index]
    }

    fn bring_to_socket(&self, cpu: usize, copy: Held) -> Lookup {
        let cache = &self.last_levels[self.machine.socket_of(cpu)];
        let cache = cache.get_or_init(|| Mutex::new(Cache::new(L3_SIZE)));
        cache.lock().unwrap().bring(copy)
    }

    fn peer(&self, cpu: usize, other: usize) -> Source {
        match self.machine.socket_of(cpu) == self.machine.socket_of(other) {
            true => Source::Peer,
            false => Source::RemotePeer,
        }
    }

    /// Finds a line that `cpu` lacks, and notes that it has it now.
    fn fill(&self, cpu: usize, copy: Held, state: State) -> Source {
        let is_others = state.is(State::HELD) && state.owner() != cpu;
        let next = match is_others {
            true => State::new(copy.version, state.owner(), State::HELD | State::SHARED),
            false if state.is(State::HELD) => state,
            false => State::new(copy.version, cpu, State::HELD),
        };
        _ = self
            .state(copy.line)
            .compare_exchange(state.0, next.0, Relaxed, Relaxed);

        let socket = self.machine.socket_of(cpu);
        let home = || {
            self.machine
                .socket_of_memory(u64::from(copy.line) << super::cache::LINE_SHIFT)
        };
        match (
            is_others && state.is(State::MODIFIED),
            self.bring_to_socket(cpu, copy),
        ) {
            (true, _) => self.peer(cpu, state.owner()),
            (false, Lookup::Hit) => Source::L3,
            _ if home().is_none_or(|home| self.machine.shares_memory(home, socket)) => {
                Source::Memory
            }
            _ => Source::RemoteMemory,
        }
    }

    /// Takes a line that has left the second level of `cpu`.
    fn evict(&self, cpu: usize, copy: Held) {
        let word = self.state(copy.line);
        let state = State(word.load(Relaxed));
        if state.version() != copy.version {
            return;
        }
        if state.owner() == cpu && !state.is(State::SHARED) {
            _ = word.compare_exchange(state.0, copy.version, Relaxed, Relaxed);
        }
        self.bring_to_socket(cpu, copy);
    }
}

/// The caches that one CPU has to itself.
pub(super) struct Private {
    cpu: usize,
    code: Cache,
    data: Cache,
    second: Cache,
    rival: Option<Rival>,
}

impl Private {
    pub fn new(cpu: usize) -> Self {
        Self {
            cpu,
            code: Cache::new(L1_SIZE),
            data: Cache::new(L1_SIZE),
            second: Cache::new(L2_SIZE),
            rival: None,
        }
    }

    fn bring_to_second(&mut self, all: &Hierarchy, copy: Held) -> bool {
        let lookup = self.second.bring(copy);
        if let Lookup::Miss(Some(victim)) = lookup {
            all.evict(self.cpu, victim);
        }
        matches!(lookup, Lookup::Hit)
    }

    #[inline]
    fn find(&mut self, all: &Hierarchy, line: u32, state: State, is_code: bool) -> Source {
        let version = state.version();
        let copy = Held { line, version };
        let first = if is_code {
            &mut self.code
        } else {
            &mut self.data
        };
        match first.bring(copy) {
            Lookup::Hit => Source::L1,
            _ if self.bring_to_second(all, copy) => Source::L2,
            _ => all.fill(self.cpu, copy, state),
        }
    }

    #[inline]
    pub fn read(&mut self, all: &Hierarchy, line: u32, is_code: bool) -> Source {
        self.find(all, line, State(all.state(line).load(Relaxed)), is_code)
    }

    /// To take a shared line from the others is a request to the socket's cache.
    #[inline]
    pub fn write(&mut self, all: &Hierarchy, line: u32) -> Source {
        let word = all.state(line);
        let state = State(word.load(Relaxed));
        let source = self.find(all, line, state, false);
        if state.is(State::MODIFIED) && state.owner() == self.cpu {
            return source;
        }
        let next = State::new(state.version() + 1, self.cpu, State::HELD | State::MODIFIED);
        word.store(next.0, Relaxed);
        let version = next.version();
        self.data.bring(Held { line, version });
        self.bring_to_second(all, Held { line, version });
        match state.is(State::SHARED) {
            true => source.max(Source::L3),
            false => source,
        }
    }

    /// The CPU begins a block of code.
    #[inline]
    pub fn advance(&self, all: &Hierarchy) {
        all.trails[self.cpu].add_block();
    }

    /// As [`Self::read`] and [`Self::write`], but a CPU that the host has stopped still contends.
    #[inline]
    pub fn contend(&mut self, all: &Hierarchy, line: u32, is_store: bool) -> Source {
        let owner = State(all.state(line).load(Relaxed)).owner();
        let source = match is_store {
            true => {
                all.trails[self.cpu].add_store(line);
                self.write(all, line)
            }
            false => self.read(all, line, false),
        };
        match self.rival.filter(|rival| rival.line == line) {
            _ if matches!(source, Source::Peer | Source::RemotePeer) => {
                self.rival = Rival::find(&all.trails, owner, line).or(self.rival);
            }
            Some(rival) if rival.stands_still(&all.trails) => return all.peer(self.cpu, rival.cpu),
            Some(_) => self.rival = None,
            None => {}
        }
        source
    }

    /// Whether the CPU has just used a neighbour of this line, so that a prefetcher would have asked for it.
    pub fn is_in_stream(&self, line: u32) -> bool {
        self.data.has(line.wrapping_sub(1)) || self.data.has(line.wrapping_add(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::shipped;
    use Source::*;

    #[test]
    fn a_loop_is_served_by_the_first_level_that_it_fits_in() {
        for (kibibytes, expected) in [(32, L1), (64, L2), (1024, L2), (4096, L3), (32768, Memory)] {
            let (all, mut own) = (Hierarchy::new(&shipped("zen4")), Private::new(0));
            let mut pass =
                || Vec::from_iter((0..16 * kibibytes).map(|line| own.read(&all, line, false)));
            assert!(pass().iter().all(|&source| source == Memory));
            assert!(
                pass().iter().all(|&source| source == expected),
                "{kibibytes} KiB"
            );
        }
    }

    #[test]
    fn a_write_takes_a_line_from_the_other_cpus_and_a_read_does_not() {
        let all = Hierarchy::new(&shipped("zen4"));
        let [mut a, mut b] = [0, 1].map(Private::new);
        assert_eq!([a.read(&all, 7, false), a.write(&all, 7)], [Memory, L1]);
        assert_eq!(
            [
                b.read(&all, 7, false),
                a.read(&all, 7, false),
                b.read(&all, 7, false)
            ],
            [Peer, L1, L1]
        );
        assert_eq!(
            [b.write(&all, 7), b.write(&all, 7), a.write(&all, 7)],
            [L3, L1, Peer]
        );
        assert_eq!(
            [a.read(&all, 9, false), b.read(&all, 9, false)],
            [Memory, L3]
        );
    }

    #[test]
    fn a_modified_line_that_has_left_its_cpu_is_in_the_sockets_cache() {
        let all = Hierarchy::new(&shipped("zen4"));
        let [mut a, mut b] = [0, 1].map(Private::new);
        a.write(&all, 0);
        (1..40_000).for_each(|line| _ = a.read(&all, line, false));
        assert_eq!(b.read(&all, 0, false), L3);
    }

    #[test]
    fn a_cpu_that_stands_still_amid_its_stores_keeps_taking_the_line() {
        let all = Hierarchy::new(&shipped("zen4"));
        let [mut a, mut b] = [0, 1].map(Private::new);
        let mut twice = |line| [false, true].map(|is_store| a.contend(&all, line, is_store));
        b.contend(&all, 1, true);
        (0..100).for_each(|_| b.advance(&all));
        b.contend(&all, 2, true);
        assert_eq!([twice(1), twice(1)], [[Peer, L3], [L1, L1]]);
        assert_eq!([twice(2), twice(2)], [[Peer, Peer]; 2]);
        b.advance(&all);
        assert_eq!(twice(2), [L1, L1]);
    }

    #[test]
    fn another_socket_is_further() {
        let machine = shipped("skx-2s");
        let far = (0..).find(|&cpu| machine.socket_of(cpu) == 1).unwrap();
        let all = Hierarchy::new(&machine);
        let [mut a, mut b] = [0, far].map(Private::new);
        assert_eq!(
            [b.write(&all, 7), a.read(&all, 7, false)],
            [RemoteMemory, RemotePeer]
        );
    }
}
