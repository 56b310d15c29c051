// SPDX-License-Identifier: GPL-2.0

//! Recognises an event that the perf tool opens on rpmu only because it has the same name there as on
//! the built-in driver.

use super::{built_in::BuiltIn, listing};
use crate::sys::perf::request::Request;
use kernel::prelude::*;

/// The event's code and unit mask, in either vendor's select.
const CODE: u64 = 0xffff;

impl<D> Request<'_, D> {
    /// Whether the calling thread has opened this very event on the built-in driver.
    pub(crate) fn has_twin_on(&self, built_in: &BuiltIn) -> bool {
        let opener = current!().as_ptr().cast();
        // SAFETY: By the invariant of `Request` the event is alive. The built-in PMUs differ and are never
        // freed, and `any_event` gives allocated events. Any value of the union will do.
        unsafe {
            let own = &(*self.as_raw()).attr;
            listing::any_event(built_in.pmus(), &listing::lock(), |event| {
                let theirs = &(*event).attr;
                let is_same = match theirs.type_ == own.type_ {
                    // The upper half names a hybrid's PMU.
                    true => theirs.config as u32 == own.config as u32,
                    false => {
                        (*event).hw.__bindgen_anon_1.__bindgen_anon_1.config & CODE == own.config
                    }
                };
                is_same && theirs.sample_type == own.sample_type && (*event).owner == opener
            })
        }
    }
}
