// SPDX-License-Identifier: GPL-2.0

//! Zen's events.

use super::slots;
use crate::activity::Category;
use crate::effect::{by_bits, from::*, Effect};
use crate::outcomes::Guess;

/// The sources of a fill, by the bits of its unit mask.
const FILLS: [u8; 7] = [L2, L3_HIT, 0, MEMORY, REMOTE_PEER, 0, REMOTE_MEMORY];

pub(super) fn effect(code: u64, width: u8) -> Option<Effect> {
    let (event, umask, cmask) = (
        (code & 0xff) | ((code >> 24) & 0xf00),
        (code >> 8) as u8,
        (code >> 24) as u8,
    );
    let (never, front_end) = (Effect::NEVER, Effect::fetches(L1_MISS).stalls());
    let fills = by_bits(umask, &FILLS);
    // The front end gives all of a cycle's operations, or none.
    if (event, umask, cmask) == (0x1a0, 0x01, width) {
        return Some(front_end);
    }
    if code & 0xff84_0000 != 0 {
        return None;
    }
    Some(match (event, umask) {
        // ls_dispatch.all, ls_dc_accesses and ls_mab_alloc
        (0x029, 0x07) | (0x040, _) => Effect::data(ANY),
        (0x041, 0x01) => Effect::loads(L1_MISS),
        (0x041, 0x02) => Effect::stores(L1_MISS),
        (0x041, _) if umask & 3 == 3 => Effect::data(L1_MISS),
        // ls_dmnd_fills_from_sys, ls_any_fills_from_sys and l2_fill_rsp_src
        (0x043, _) => Effect::data(fills),
        (0x044, _) => Effect::data(fills) | Effect::prefetches(fills),
        (0x165, _) => Effect::requests(fills & L2_MISS),
        // l2_request_g1
        (0x060, _) => by_bits(
            umask >> 4,
            &[
                Effect::fetches(L1_MISS),
                never,
                Effect::stores(L1_MISS),
                Effect::loads(L1_MISS),
            ],
        ),
        // l2_cache_req_stat
        (0x064, _) => by_bits(
            umask,
            &[
                Effect::fetches(L2_MISS),
                Effect::fetches(L2),
                never,
                Effect::data(L2_MISS),
                Effect::stores(L2),
                never,
                Effect::loads(L2),
            ],
        ),
        // ic_fw32, ic_fw32_miss, ic_tag_hit_miss and ic_cache_fill
        (0x080, _) | (0x18e, 0x1f) => Effect::fetches(ANY),
        (0x081, _) | (0x18e, 0x18) => Effect::fetches(L1_MISS),
        (0x18e, 0x07) => Effect::fetches(L1),
        (0x082, _) => Effect::fetches(L2),
        (0x083, _) => Effect::fetches(L2_MISS),
        // ex_ret_brn_misp, and its kinds
        (0x0c3, 0) => Effect::mispredicts(),
        (0x0d2 | 0x1c7, 0) => Effect::wrong(Guess::Direction),
        (0x0ca | 0x1c8, 0) => Effect::wrong(Guess::Target),
        (0x0c9, 0) => Effect::wrong(Guess::Return),
        // ex_ret_ops, de_src_op_disp.all and de_no_dispatch_per_slot
        (0x0c1, 0) => Effect::OPERATIONS,
        (0x0aa, 0x07) => Effect::OPERATIONS | slots(Category::BadSpeculation, width),
        (0x1a0, 0x01) => slots(Category::FrontendBound, width),
        (0x1a0, 0x1e) => slots(Category::BackendBound, width),
        // perf's stalled cycles, and ex_no_retire's not_complete and load_not_complete
        (0x0a9, 0) | (0x087, 0x02) => front_end,
        (0x087, 0x01) | (0x0d6, 0x02) => Effect::backend_bound(width),
        (0x0d6, 0xa2) => Effect::data(L1_MISS).stalls(),
        _ => return None,
    })
}
