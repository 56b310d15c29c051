// SPDX-License-Identifier: GPL-2.0

//! A socket of AMD's Zen: its data fabric and, with PerfMonV2, its memory controllers and L3.

use super::fabric::FabricTraffic;
use super::kind::{Kind, Name};
use super::layout::{Layout, Target};
use super::memory::MemoryTraffic;
use super::pmon::{Pmon, Register, Source};
use super::traffic::LinkTraffic;
use crate::machine::{Generation, Machine};

/// Each counter follows its select.
const FABRIC: u32 = 0xc001_0240;
const CACHE: u32 = 0xc001_0230;
const CACHE_COUNTERS: u32 = 6;
const CONTROLLERS: u32 = 0xc001_0800;

pub(crate) const PER_CONTROLLER: u32 = 4;

/// How many counters the fabric has, and how many memory controllers have any.
pub(crate) struct Counters {
    pub fabric: u32,
    pub controllers: u32,
}

impl Counters {
    pub fn of(machine: &Machine) -> Self {
        let (fabric, controllers) = match machine.pmu_of(0).map(|pmu| pmu.version) {
            Some(2) => (16, MemoryTraffic::new(machine, 0).channels.into()),
            _ => (4, 0),
        };
        Self {
            fabric,
            controllers,
        }
    }
}

/// The MSR that `rdpmc` reads with this index, if that may be a counter of the fabric or the L3.
pub(crate) fn shared_counter(machine: &Machine, index: u32) -> Option<u32> {
    let select = match index {
        6..=9 => FABRIC + 2 * (index - 6),
        10..=15 => CACHE + 2 * (index - 10),
        16..=27 => FABRIC + 2 * (index - 12),
        _ => return None,
    };
    (machine.cpu.uncore == Some(Generation::Zen)).then_some(select + 1)
}

pub(super) fn populate(layout: &mut Layout, machine: &Machine, socket: usize) {
    let Counters {
        fabric,
        controllers,
    } = Counters::of(machine);
    let memory = MemoryTraffic::new(machine, socket);
    let mut add = |kind, number, source, first: u32, counters: u32| {
        let (index, name) = (
            layout.pmons.len(),
            Name {
                socket,
                kind,
                number,
            },
        );
        layout
            .pmons
            .push(Pmon::new(Generation::Zen, name, source, counters as usize));
        for (n, address) in (0..counters as usize).zip((first..).step_by(2)) {
            layout.msrs.extend([
                ((socket, address), Target::Pmon(index, Register::Select(n))),
                (
                    (socket, address + 1),
                    Target::Pmon(index, Register::Counter(n)),
                ),
            ]);
        }
    };
    let links = std::array::from_fn(|id| {
        let mut links = machine.sockets[socket].links.iter();
        let link = links.find(|link| usize::from(link.id) == id);
        link.map_or([0; 2], |link| {
            LinkTraffic::new(machine, socket, link).data()
        })
    });
    let traffic = FabricTraffic {
        memory,
        links,
        zen: match (controllers, machine.cpu.family) {
            (0, _) => 2,
            (_, ..=0x19) => 4,
            _ => 5,
        },
    };
    add(Kind::Fabric, 0, Source::Fabric(traffic), FABRIC, fabric);
    if controllers != 0 {
        add(Kind::L3, 0, Source::Cache(memory), CACHE, CACHE_COUNTERS);
    }
    for n in 0..controllers {
        let (first, source) = (
            CONTROLLERS + 2 * PER_CONTROLLER * n,
            Source::Channel(memory, n as u16),
        );
        add(Kind::Umc, n as u16, source, first, PER_CONTROLLER);
    }
}
