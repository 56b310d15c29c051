// SPDX-License-Identifier: GPL-2.0

mod formula;
mod shares;

use super::*;
use crate::outcomes::{Outcomes, Request, Source};
use Category::*;

proptest::proptest! {
    #[test]
    fn level_one_of_top_down_is_all_slots(
        instructions in 0..1u64 << 40,
        served in proptest::array::uniform4(proptest::array::uniform7(0..1u64 << 30)),
        mispredicted in proptest::array::uniform3(0..1u64 << 30),
        width in proptest::sample::select(&[4u8, 5, 6, 8]),
    ) {
        let total = |effect: Effect| effect.total(instructions, &Outcomes { served, mispredicted });
        let parts = [Retiring, BadSpeculation, FrontendBound, BackendBound].map(|own| total(slots(own, width)));
        proptest::prop_assert_eq!(parts.iter().sum::<u64>(), total(Effect::cycles().times(width)));
        proptest::prop_assert!(total(slots(MemoryBound, width)) <= parts[3]);
    }
}

/// The sources of the loads that an event counts.
fn counted(effect: Option<Effect>) -> Vec<Source> {
    use Source::*;
    let is_counted = |&source: &Source| {
        let mut outcomes = Outcomes::default();
        outcomes.served[Request::Load as usize][source as usize] = 1;
        effect.unwrap().is_caused_by(&outcomes)
    };
    let all = [L1, L2, L3, Peer, Memory, RemotePeer, RemoteMemory];
    all.into_iter().filter(is_counted).collect()
}

#[test]
fn the_kernels_and_intels_responses_name_their_sources() {
    use {Design::*, Source::*};
    for (design, value, expected) in [
        (
            GoldenCove,
            0x1_0001,
            &[L3, Peer, Memory, RemotePeer, RemoteMemory][..],
        ),
        (
            GoldenCove,
            0x3f_bfc0_0001,
            &[Memory, RemotePeer, RemoteMemory],
        ),
        (GoldenCove, 0x1_0400_0001, &[Memory]),
        (GoldenCove, 0x7_3000_0001, &[RemoteMemory]),
        (GoldenCove, 0x10_003c_0001, &[Peer]),
        (GoldenCove, 0x10_3000_0001, &[RemotePeer]),
        (Skylake, 0x6_3b80_07f7, &[RemoteMemory]),
        (LionCove, 0x9e7_fa00_0001, &[Memory]),
        (LionCove, 0x400_01e0_0001, &[Peer]),
        (
            PantherCove,
            0xff_fff0_0000_0001,
            &[Memory, RemotePeer, RemoteMemory],
        ),
    ] {
        assert_eq!(
            counted(responses::effect(design, 0x012a, value)),
            expected,
            "{value:#x}"
        );
    }
}

#[test]
fn load_latency_counts_the_loads_above_its_threshold() {
    let above = |cycles| counted(responses::effect(Design::Skylake, 0x01cd, cycles));
    assert_eq!([3, 30, 1000].map(|cycles| above(cycles).len()), [7, 5, 0]);
}
