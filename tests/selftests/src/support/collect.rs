// SPDX-License-Identifier: GPL-2.0

//! Sampling until there are enough samples, however far the throttle stretches the periods.

use super::{event::group, prelude::*, ring::Sample};

/// At least so many samples of a group's last event, from as many runs of `work` as that takes.
#[track_caller]
pub fn collect(members: &[Options], least: usize, work: impl FnMut()) -> Vec<Sample> {
    collect_until(members, |samples| samples.len() >= least, work)
}

/// Like [`collect`], for a test that needs samples of a kind that only some of them are.
#[track_caller]
pub fn collect_until(
    members: &[Options],
    is_enough: impl Fn(&[Sample]) -> bool,
    mut work: impl FnMut(),
) -> Vec<Sample> {
    let events = group(members.iter().copied());
    let (mut ring, mut samples) = (events.last().unwrap().map(), Vec::new());
    for _ in 0..1000 {
        events[0].during(&mut work);
        samples.extend(ring.take());
        if is_enough(&samples) {
            return samples;
        }
        // So that the throttle eases off.
        os::sleep_ms(8);
    }
    panic!("{} samples lack what the test needs", samples.len());
}
