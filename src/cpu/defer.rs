// SPDX-License-Identifier: GPL-2.0

//! Why a sample is put off, and how it is made up.
//!
//! An overflow is always acknowledged at once, and its events are never lost, since the counter
//! goes on counting past zero. Only the sample may have to wait:
//!
//! | When the NMI comes                            | The sample is taken                   |
//! |-----------------------------------------------|---------------------------------------|
//! | the event has been stopped or switched out    | once the event has been started again |
//! | the driver is in an operation, or in a sample | once that has ended                   |
//! | perf has the PMU disabled, and would drop it  | once perf has enabled it              |
//! | the branch records are the next task's        | once that task runs                   |
//! | the task's user registers are not saved yet   | in the next ordinary interrupt        |
//!
//! The last concerns a user-only event whose NMI has skidded into the kernel's entry code.
//!
//! One rule makes them all up. A period that has ended stays *due* until its sample is taken, and a
//! counter whose period is due is loaded to overflow at once. Only in the last case does an
//! interrupt get there first. So a sample is always taken in its own task, and none has to be
//! stored.
//!
//! That leaves a CPU little to remember: its [`State`], and which counters are waiting to be loaded
//! again.

use crate::counter::{CounterMask, LocalMask};
use crate::sys::local::LocalByte;

/// What an NMI interrupts. It can land between any two instructions, and unless the CPU is `Ready`
/// it only notes which counters have overflowed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum State {
    #[default]
    Ready,
    /// An ordinary interrupt is taking a sample. The events are whole, so perf may read them.
    Sampling,
    /// The driver is changing the events, or the CPU is going through system sleep.
    Busy,
}

/// One CPU's state.
#[derive(Default)]
pub(super) struct Deferral {
    state: LocalByte<State>,
    /// Counters whose overflow has been acknowledged, and that have not been loaded again.
    waiting: LocalMask,
}

impl Deferral {
    pub(super) fn state(&self) -> State {
        self.state.get()
    }

    /// Whoever makes the CPU ready again must then see to the [`Self::waiting`] counters.
    pub(super) fn set(&self, state: State) {
        self.state.set(state);
    }

    /// Leaves overflowed counters to whoever next ends an operation with the PMU enabled.
    pub(super) fn put_off(&self, counters: CounterMask) {
        self.waiting.insert(counters);
    }

    pub(super) fn waiting(&self) -> CounterMask {
        self.waiting.get()
    }

    /// The waiting counters, which the caller is going to load.
    pub(super) fn take_waiting(&self) -> CounterMask {
        self.waiting.take()
    }
}
