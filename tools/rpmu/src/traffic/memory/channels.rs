// SPDX-License-Identifier: GPL-2.0

//! The events of each channel or port that has memory behind it.

use crate::host::pmu::{Pmu, Socket};
use crate::host::support::Uncore;
use crate::host::wiring::Wiring;
use crate::traffic::meters::{Code, Meters};
use crate::traffic::row::{Figure, Term};
use crate::traffic::status::Status;
use crate::traffic::subject::{MemoryKind, Subject};
use crate::traffic::xgmi::STEP;
use anyhow::{ensure, Result};

/// What nearly every event here counts.
pub const LINE: f64 = 64.0;

/// A Xeon's fixed counter.
const CLOCK: Code = (0xff, 0);
/// Reads and writes. An older `intel_uncore` names those of only one of Granite Rapids' two subchannels.
const DDR5: [Code; 2] = [(0x05, 0xcf), (0x05, 0xf0)];
const SECOND_SUBCHANNEL: [Code; 2] = [(0x06, 0xcf), (0x06, 0xf0)];
const OPTANE: [Code; 2] = [(0xe3, 0), (0xe7, 0)];
const HBM_CLOCK: Code = (0x01, 0x01);

/// The data of CXL.mem that a port's link layer receives and sends, and that its data path sends.
const CXL_RECEIVED: Code = (0x41, 0x10);
const CXL_SENT: Code = (0x02, 0x10);
const CXL_WRITTEN: Code = (0x02, 0x20);

/// The CAS commands of AMD's memory controllers, their slots of data, and their clock, which has two of those.
const UMC: [Code; 4] = [(0x0a, 1), (0x0a, 2), (0x14, 0), (0x00, 0)];
/// On the fabric of Zen 2 and Zen 3, the reads and writes of channel 0 together.
const ZEN2_TRAFFIC: Code = (0x07, 0x38);

pub struct Channel {
    pub subject: Subject,
    /// In bytes, as are the next two. None if they cannot be told apart.
    pub reads: Vec<Term>,
    pub writes: Vec<Term>,
    pub all: Vec<Term>,
    pub used: Figure,
    /// In the same group as its first term.
    pub clock: Option<Term>,
    pub status: Status,
    /// It may have no memory.
    pub is_doubtful: bool,
    /// Whether the socket has its box.
    pub is_seen: bool,
}

impl Channel {
    /// Whether a sum that leaves it out may lack something.
    pub fn is_missed(&self) -> bool {
        !self.is_seen && !self.is_doubtful
    }
}

/// Opens one socket's events.
struct Opener<'a, 'm> {
    wiring: &'a Wiring,
    meters: &'a mut Meters<'m>,
    socket: Socket,
}

impl Opener<'_, '_> {
    fn lines(&mut self, pmu: &Pmu, events: &[Code]) -> Result<Vec<Term>> {
        self.meters.terms(pmu, self.socket, events, LINE)
    }

    fn is_here(&self, pmu: &Pmu) -> bool {
        self.wiring.placement.counts(pmu, self.socket)
    }

    fn channel(
        &self,
        (kind, number): (MemoryKind, u8),
        pmu: &Pmu,
        [reads, writes]: [&[Term]; 2],
    ) -> Channel {
        Channel {
            subject: Subject::Channel {
                socket: self.socket,
                channel: number,
                pmu: pmu.name.clone(),
                kind,
            },
            reads: reads.into(),
            writes: writes.into(),
            all: [reads, writes].concat(),
            used: Figure::Unknown,
            clock: None,
            status: Status::Ok,
            is_doubtful: false,
            is_seen: self.is_here(pmu),
        }
    }

    /// Gives a channel its utilisation by the speed that firmware tells.
    fn by_speed(&self, mut channel: Channel) -> Channel {
        if let Some(capacity) = self.wiring.memory.capacity {
            channel.used = Figure::OfCapacity(channel.all.clone(), capacity.bytes_per_second);
            if !capacity.is_of_all {
                channel.status = Status::Assumed;
            }
        }
        channel
    }

    /// AMD calls these events approximate, and means them for an EPYC that is one NUMA node.
    fn of_fabric(&mut self, fabric: &Pmu) -> Result<Vec<Channel>> {
        let is_epyc = matches!(
            self.wiring.model,
            Some((0x17, 0x30..=0x3f) | (0x19, ..=0x0f))
        );
        let channel = |number: u8| {
            let event = (ZEN2_TRAFFIC.0 + STEP * u64::from(number), ZEN2_TRAFFIC.1);
            let all = self.lines(fabric, &[event])?;
            Ok(self.by_speed(Channel {
                all,
                status: Status::Assumed,
                ..self.channel((MemoryKind::Dram, number), fabric, [&[], &[]])
            }))
        };
        (0..if is_epyc { 8 } else { 2 }).map(channel).collect()
    }

    fn of_umc(&mut self, number: u8, pmu: &Pmu) -> Result<Channel> {
        let terms = self.lines(pmu, &UMC)?;
        Ok(Channel {
            used: Figure::Ratio(vec![terms[2]], vec![terms[3].times(2.0)]),
            clock: Some(terms[3]),
            ..self.channel((MemoryKind::Dram, number), pmu, [&terms[..1], &terms[1..2]])
        })
    }

    /// Its DRAM, and its Optane if it may have any.
    fn of_imc(&mut self, pmu: &Pmu) -> Result<(Channel, Option<Channel>)> {
        use Uncore::*;
        let generation = self.wiring.generation;
        let [reads, writes] = match generation {
            Some(Gnr) => [0, 1].map(|way| vec![DDR5[way], SECOND_SUBCHANNEL[way]]),
            _ => [
                pmu.events("cas_count_read")?,
                pmu.events("cas_count_write")?,
            ],
        };
        ensure!(
            !reads.is_empty() && !writes.is_empty(),
            "{} has no cas_count events",
            pmu.name
        );
        let has_optane =
            self.wiring.memory.may_have_optane && matches!(generation, Some(Skx | Icx | Spr));
        let others: &[_] = if has_optane { &OPTANE } else { &[] };
        let terms = self.lines(pmu, &[&[CLOCK], &reads[..], &writes, others].concat())?;
        let (clock, (dram, others)) = (terms[0], terms[1..].split_at(reads.len() + writes.len()));

        let dram = Channel {
            clock: Some(clock),
            // The driver has three PMUs for each controller, and most have two channels.
            is_doubtful: generation == Some(Icx) && pmu.number % 3 == 2,
            ..self.channel(
                (MemoryKind::Dram, pmu.number),
                pmu,
                dram.split_at(reads.len()).into(),
            )
        };
        // A line of DDR4 takes four clocks, and Ice Lake's counter has every other. No source gives later ones' rate.
        let by_clock = |dram: Channel, ticks_per_line: f64| Channel {
            used: Figure::Ratio(dram.all.clone(), vec![clock.times(1.0 / ticks_per_line)]),
            ..dram
        };
        let dram = match generation {
            Some(Skx) => by_clock(dram, 4.0),
            Some(Icx) => by_clock(dram, 2.0),
            _ => self.by_speed(dram),
        };
        let optane = has_optane.then(|| Channel {
            is_doubtful: true,
            ..self.channel(
                (MemoryKind::Optane, pmu.number),
                pmu,
                others.split_at(1).into(),
            )
        });
        Ok((dram, optane))
    }

    /// Intel's PCM takes 32 bytes for each command, and LIKWID 64.
    fn of_hbm(&mut self, pmu: &Pmu) -> Result<Channel> {
        let events = [DDR5[0], DDR5[1], HBM_CLOCK];
        let terms = self.meters.terms(pmu, self.socket, &events, LINE / 2.0)?;
        Ok(Channel {
            clock: Some(terms[2]),
            status: Status::Assumed,
            ..self.channel(
                (MemoryKind::Hbm, pmu.number),
                pmu,
                [&terms[..1], &terms[1..2]],
            )
        })
    }

    /// The events are those of Intel's PCM. Before Granite Rapids it has none for a port's reads.
    fn of_cxl(&mut self, pmu: &Pmu) -> Result<Channel> {
        let memory = &self.wiring.memory;
        let (reads, writes) = match self.wiring.generation {
            Some(Uncore::Spr) => (
                Vec::new(),
                vec![self.lines(pmu, &[CXL_SENT])?[0].times(0.5)],
            ),
            _ => {
                let path = memory.cxl[1].iter().find(|own| own.number == pmu.number);
                let writes = path
                    .map(|path| self.lines(path, &[CXL_WRITTEN]))
                    .transpose()?;
                (
                    self.lines(pmu, &[CXL_RECEIVED])?,
                    writes.unwrap_or_default(),
                )
            }
        };
        Ok(Channel {
            status: if reads.is_empty() || writes.is_empty() {
                Status::Partial
            } else {
                Status::Ok
            },
            is_doubtful: !memory.has_cxl_memory || !self.is_here(pmu),
            ..self.channel((MemoryKind::Cxl, pmu.number), pmu, [&reads, &writes])
        })
    }
}

/// Those of ordinary memory come first.
pub fn of_socket(wiring: &Wiring, meters: &mut Meters<'_>, socket: Socket) -> Result<Vec<Channel>> {
    let (memory, mut opener) = (
        &wiring.memory,
        Opener {
            wiring,
            meters,
            socket,
        },
    );
    match (&memory.fabric, &memory.channels[..]) {
        (Some(fabric), []) => opener.of_fabric(fabric),
        (Some(_), pmus) => {
            let here = Vec::from_iter(pmus.iter().filter(|pmu| opener.is_here(pmu)));
            (0..=u8::MAX)
                .zip(here)
                .map(|(number, pmu)| opener.of_umc(number, pmu))
                .collect()
        }
        (None, pmus) => {
            let both = pmus.iter().map(|pmu| opener.of_imc(pmu));
            let (mut all, optane): (Vec<_>, Vec<_>) = both.collect::<Result<_>>()?;
            all.extend(optane.into_iter().flatten());
            for pmu in &memory.hbm {
                all.push(opener.of_hbm(pmu)?);
            }
            for pmu in &memory.cxl[0] {
                all.push(opener.of_cxl(pmu)?);
            }
            Ok(all)
        }
    }
}
