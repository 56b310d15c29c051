// SPDX-License-Identifier: GPL-2.0

//! The events of Intel's P-cores.

use super::{slots, Design, Design::*};
use crate::activity::Category::*;
use crate::effect::{by_bits, from::*, Effect};
use crate::outcomes::Guess;

/// What the E-cores have too.
pub(super) fn common(code: u64) -> Option<Effect> {
    Some(match code {
        // longest_lat_cache
        0x4f2e => Effect::requests(L2_MISS),
        0x412e => Effect::requests(L3_MISS),
        0x00c5 | 0x04c5 => Effect::mispredicts(),
        // mem_inst_retired.any
        0x83d0 | 0x87d0 => Effect::data(ANY),
        _ => return None,
    })
}

/// Those of the pipeline, many of which have a count mask.
fn pipeline(design: Design, code: u64) -> Option<Effect> {
    let (width, waits_for) = (design.width(), |sources| Effect::loads(sources).stalls());
    let front_end = Effect::fetches(L1_MISS).stalls();
    Some(match code {
        // topdown, and idq_bubbles
        0x01a4 if width > 4 => Effect::cycles().times(width),
        0x02a4 => slots(BackendBound, width),
        0x04a4 | 0x08a4 => slots(BadSpeculation, width),
        0x10a4 => slots(MemoryBound, width),
        0x019c => slots(FrontendBound, width),
        0x049c => front_end,
        _ if code == (u64::from(width) << 24) | 0x019c => front_end,
        // icache_data.stalls
        0x0480 => front_end,
        // uops_retired, uops_issued, uops_executed and idq.mite_uops
        0x02c2 | 0x010e | 0x01ae | 0x01b1 | 0x02b1 | 0x0479 => Effect::OPERATIONS,
        0x01c2 if design == Haswell => Effect::OPERATIONS,
        // uops_executed's cycles with at least one, two and three, and exe_activity.1_ports_util
        0x0100_01b1 | 0x0100_02b1 => Effect::WORKING,
        0x0200_01b1 | 0x0200_02b1 | 0x0300_01b1 | 0x0300_02b1 => {
            Effect::core_bound(width).other_work()
        }
        0x02a6 => Effect::core_bound(width),
        // int_misc.recovery_cycles
        0x010d | 0x0100_010d | 0x0100_030d | 0x01ad => Effect::mispredicts().stalls(),
        // cpu_clk_unhalted.distributed
        0x02ec => Effect::cycles(),
        // cycle_activity, memory_activity and exe_activity.bound_on_loads
        0x0200_02a3 | 0x0600_06a3 if design == Haswell => waits_for(L1_MISS),
        0x0400_04a3 | 0x0800_08a3 | 0x0c00_0ca3 | 0x1000_10a3 | 0x1400_14a3 => waits_for(L1_MISS),
        0x0200_0247 | 0x0300_0347 | 0x0500_21a6 => waits_for(L1_MISS),
        0x0100_01a3 | 0x0500_05a3 | 0x0500_0547 => waits_for(L2_MISS),
        0x0200_02a3 | 0x0600_06a3 | 0x0900_0947 => waits_for(L3_MISS),
        // memory_stalls
        0x0146 | 0x0246 | 0x0446 | 0x0846 => {
            waits_for(by_bits((code >> 8) as u8, &[0, L2, L3_HIT, L3_MISS]))
        }
        // exe_activity.bound_on_stores and resource_stalls.sb
        0x40a6 | 0x0200_40a6 | 0x08a2 => Effect::stores(L1_MISS).stalls(),
        _ => return None,
    })
}

fn caches(design: Design, code: u64) -> Option<Effect> {
    // The second unit mask tells the parts of the first level apart.
    let [event, umask] = u16::try_from(code & !(1 << 40)).ok()?.to_le_bytes();
    let loads = |sources: &[u8]| Effect::loads(by_bits(umask, sources));
    Some(match (event, umask) {
        // mem_load_retired, mem_load_l3_hit_retired and mem_load_l3_miss_retired
        (0xd1, _) if design == PantherCove => loads(&[0, L1, 0, 0, L1_MISS, L2]),
        (0xd1, _) => loads(&[L1, L2, L3_HIT, L1_MISS, L2_MISS, L3_MISS]),
        (0xd2, _) => loads(&[0, 0, PEER, L3]),
        (0xd3, _) if design == Haswell => loads(&[MEMORY, 0, REMOTE_MEMORY, 0, REMOTE_PEER]),
        (0xd3, _) => loads(&[MEMORY, REMOTE_MEMORY, REMOTE_PEER]),
        // mem_trans_retired.store_sample
        (0xcd, 0x02) => Effect::stores(ANY),
        // l1d.replacement
        (0x51, 0x01 | 0x05) => Effect::data(L1_MISS),
        // l2_lines_in.all
        (0xf1, 0x07 | 0x1f) | (0x25, 0x1f) => Effect::requests(L2_MISS),
        // l2_rqsts
        (0x24, _) => {
            let sources = by_bits(umask >> 5, &[L2_MISS, L2]);
            let kinds = [
                Effect::loads,
                Effect::stores,
                Effect::fetches,
                Effect::prefetches,
            ];
            by_bits(umask, &kinds.map(|kind| kind(sources)))
        }
        // icache.misses and icache_64b
        (0x80 | 0x83, 0x02) => Effect::fetches(L1_MISS),
        (0x83, 0x01) => Effect::fetches(L1),
        // br_misp_retired.cond
        (0xc5, 0x01) if design.width() == 4 => Effect::wrong(Guess::Direction),
        (0xc5, 0x11 | 0x07) => Effect::wrong(Guess::Direction),
        _ => return None,
    })
}

pub(super) fn effect(design: Design, code: u64) -> Option<Effect> {
    common(code)
        .or_else(|| pipeline(design, code))
        .or_else(|| caches(design, code))
}
