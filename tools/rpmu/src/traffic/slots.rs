// SPDX-License-Identifier: GPL-2.0

//! How many slots a UPI link has to fill.
//!
//! Up to Ice Lake it sends five flits of three slots in six ticks of its clock. Later links have more lanes,
//! and the sources do not agree on what that makes it. So a link is watched for a moment: whatever it does
//! not use, it sends as null and idle flits.

use super::meter::{Reading, SHORTEST_PRECISE};
use super::meters::{Code, Meters};
use crate::host::support::Uncore;
use crate::host::wiring::{State, Wiring};
use anyhow::Result;

pub const CLOCKTICKS: Code = (0x01, 0);
pub const L1_CYCLES: Code = (0x21, 0);
const EVERY_SLOT: Code = (0x02, 0xff);

const WITH_20_LANES: f64 = 2.5;
const WITH_24_LANES: f64 = 3.0;

#[derive(Clone, Copy)]
pub struct Slots {
    pub per_tick: f64,
    /// The rate of the clock, if it has been measured.
    pub hertz: Option<f64>,
    /// Whether a source or a measurement has settled both.
    pub are_settled: bool,
}

/// A link in L1 sends nothing. One on fewer lanes gives no round number, and so settles nothing.
fn per_tick(reading: &Reading) -> Option<f64> {
    let [slots, ticks, shut_down] = reading.counts[..] else {
        return None;
    };
    let found = slots / (ticks - shut_down);
    let round = (2.0 * found).round() / 2.0;
    (round >= WITH_20_LANES && (found / round - 1.0).abs() < 0.02).then_some(round)
}

/// The reading of the link that sends most, of those of one socket.
fn watch(wiring: &Wiring, mut meters: Meters<'_>) -> Result<Option<Reading>> {
    let up = wiring.links.iter().filter(|link| link.state != State::Down);
    let counted =
        Vec::from_iter(up.filter_map(|link| Some((wiring.pmu_at(link.end)?, link.end.socket))));
    for &(pmu, socket) in counted.iter().filter(|own| own.1 == counted[0].1) {
        meters.terms(pmu, socket, &[EVERY_SLOT, CLOCKTICKS, L1_CYCLES], 1.0)?;
    }
    meters.begin()?;
    let mut busiest = None;
    for times in [1, 2, 4, 8, 16, 32]
        .into_iter()
        .filter(|_| !counted.is_empty())
    {
        std::thread::sleep(times * SHORTEST_PRECISE);
        let readings = meters.take()?.0.into_iter().flatten();
        busiest = readings.max_by(|a, b| a.counts[0].total_cmp(&b.counts[0]));
        // The longest are only for a host that is too busy to time the shorter ones.
        let is_final = |own: &Reading| {
            own.counts[1] == 0.0 || own.is_precise && (times >= 8 || per_tick(own).is_some())
        };
        if busiest.as_ref().is_some_and(is_final) {
            break;
        }
    }
    Ok(busiest.filter(|own| own.counts[1] != 0.0))
}

impl Slots {
    /// For a generation, without a look at the host.
    pub fn published(generation: Option<Uncore>) -> Self {
        let is_known = matches!(generation, Some(Uncore::Skx | Uncore::Icx));
        Self {
            per_tick: if is_known {
                WITH_20_LANES
            } else {
                WITH_24_LANES
            },
            hertz: None,
            are_settled: is_known,
        }
    }

    /// Call it before the links' other events have their counters.
    pub fn measure(wiring: &Wiring, meters: &Meters<'_>) -> Result<Self> {
        let published = Self::published(wiring.generation);
        let Some(reading) = watch(wiring, meters.others())? else {
            return Ok(published);
        };
        let known = published.are_settled.then_some(published.per_tick);
        let per_tick = known.or(per_tick(&reading));
        Ok(Self {
            per_tick: per_tick.unwrap_or(published.per_tick),
            hertz: Some(reading.counts[1] / reading.seconds),
            are_settled: per_tick.is_some() && reading.is_precise,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::traffic::status::Status;

    #[test]
    fn only_a_round_number_of_slots_settles_a_links_width() {
        let of = |counts: [f64; 3]| {
            per_tick(&Reading {
                counts: counts.into(),
                seconds: 1.0,
                is_precise: true,
                share: 1.0,
                status: Status::Ok,
            })
        };
        assert_eq!(
            [of([250.0, 100.0, 0.0]), of([181.0, 100.0, 40.0])],
            [Some(2.5), Some(3.0)]
        );
        for unclear in [
            [280.0, 100.0, 0.0],
            [200.0, 100.0, 0.0],
            [0.0, 100.0, 100.0],
            [0.0; 3],
        ] {
            assert_eq!(of(unclear), None);
        }
    }
}
