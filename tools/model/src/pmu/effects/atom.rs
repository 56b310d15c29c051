// SPDX-License-Identifier: GPL-2.0

//! The events of Intel's E-cores.

use super::{intel, slots, Design};
use crate::activity::Category::*;
use crate::effect::{by_bits, from::*, Effect};
use crate::outcomes::Guess;

pub(super) fn effect(design: Design, code: u64) -> Option<Effect> {
    let (width, is_older) = (
        design.width(),
        matches!(design, Design::Tremont | Design::Gracemont),
    );
    let [event, umask] = u16::try_from(code).ok()?.to_le_bytes();
    let stalled_by = |bits, sources: &[u8]| by_bits(bits, sources) & L1_MISS;
    Some(match (event, umask) {
        // topdown_retiring, uops_retired.all and uops_issued.any
        (0x72 | 0xc2 | 0x0e, 0) | (0xc2, 0x02) => Effect::OPERATIONS,
        // topdown_bad_speculation, topdown_fe_bound and topdown_be_bound
        (0x73, 0 | 0x04 | 0x06) => slots(BadSpeculation, width),
        (0x71, 0 | 0x20 | 0x72) | (0x9c, 0x01) => slots(FrontendBound, width),
        (0x74, 0) | (0xa4, 0x02) => slots(BackendBound, width),
        (0x74, 0x01) => Effect::core_bound(width).times(width),
        (0x74, 0x02) => slots(MemoryBound, width),
        // mem_bound_stalls
        (0x34, _) if is_older => {
            let sources = [L2, L3_HIT, L3_MISS];
            (Effect::loads(stalled_by(umask, &sources))
                | Effect::fetches(stalled_by(umask >> 3, &sources)))
            .stalls()
        }
        (0x34 | 0x35, _) => {
            let sources = stalled_by(umask, &[L2, L3, PEER, REMOTE_PEER, MEMORY, REMOTE_MEMORY]);
            [Effect::loads, Effect::fetches][usize::from(event & 1)](sources).stalls()
        }
        // ld_head's any_at_ret and l1_miss_at_ret
        (0x05, 0xff | 0x81) => Effect::loads(L1_MISS).stalls(),
        // mem_load_uops_retired and mem_load_uops_l3_miss_retired
        (0xd1, _) if is_older => {
            let sources = [
                L1,
                L2,
                L3_HIT,
                L1_MISS,
                L2_MISS,
                PEER,
                0,
                MEMORY | REMOTE_MEMORY,
            ];
            Effect::loads(by_bits(umask, &sources))
        }
        (0xd1, _) => Effect::loads(by_bits(umask, &[L1, L2, L3, PEER, 0, 0, L1_MISS, L2_MISS])),
        (0xd3, _) => Effect::loads(by_bits(umask, &[MEMORY, REMOTE_MEMORY, 0, REMOTE_PEER])),
        // mem_uops_retired.store_latency
        (0xd0, 0x06) => Effect::stores(ANY),
        (0xc5, 0x7e) => Effect::wrong(Guess::Direction),
        // icache
        (0x80, ..4) => Effect::fetches(by_bits(umask, &[L1, L1_MISS])),
        _ => return intel::common(code),
    })
}
