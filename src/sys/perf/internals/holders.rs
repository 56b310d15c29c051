// SPDX-License-Identifier: GPL-2.0

//! Who has events on a PMU.

use super::listing::{self, context_pmu, peek, peek_pointer, RawEvent};
use crate::sys::bindings;
use core::mem::offset_of;
use kernel::{bindings::task_struct, fmt, prelude::*, str::BStr};

/// What perf puts in place of the owner of an event that the kernel has opened.
const KERNEL_OWNED: usize = usize::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Process {
    pid: i32,
    name: [u8; 16],
}

impl Process {
    /// `task` may have been freed.
    fn of(task: *mut c_void) -> Self {
        let leader = peek_pointer(task, offset_of!(task_struct, group_leader));
        Self {
            pid: peek(task, offset_of!(task_struct, tgid)),
            name: peek(leader, offset_of!(task_struct, comm)),
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.name.split(|&byte| byte == 0).next().unwrap_or(&[]);
        // This escapes whatever is not printable.
        write!(out, "{:?} (pid {})", BStr::from_bytes(name), self.pid)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    Process(Process),
    /// The kernel, for one of that process's threads. Only KVM does so for long.
    Guest(Process),
    /// The kernel, for a whole CPU.
    Watchdog,
    /// The process that opened the event has ended, or is closing it.
    Unknown,
}

impl Holder {
    /// # Safety
    ///
    /// `event` must be allocated.
    unsafe fn of(event: RawEvent) -> Self {
        // SAFETY: By the contract. The tasks are only peeked at.
        let (parent, target) = unsafe { ((*event).parent, (*event).hw.target) };
        let opened = if parent.is_null() { event } else { parent };
        let owner = peek_pointer(opened.cast(), offset_of!(bindings::perf_event, owner));
        match owner.addr() {
            0 => Self::Unknown,
            KERNEL_OWNED if target.is_null() => Self::Watchdog,
            KERNEL_OWNED => Self::Guest(Process::of(target.cast())),
            _ => Self::Process(Process::of(owner)),
        }
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process(process) => process.fmt(out),
            Self::Guest(process) => {
                out.write_str("the KVM guest of ")?;
                process.fmt(out)
            }
            Self::Watchdog => out.write_str("the NMI watchdog (kernel.nmi_watchdog=0 ends that)"),
            Self::Unknown => out.write_str("an event that its opener has passed on or is closing"),
        }
    }
}

/// Those who have events on some PMUs, as a list in words.
#[derive(Default)]
pub(crate) struct Holders {
    first: [Option<Holder>; 8],
    has_more: bool,
}

impl Holders {
    /// Of the events of `pmus`, and those of the `software` PMUs that are in their contexts.
    ///
    /// # Safety
    ///
    /// All these PMUs must differ from each other, and stay registered.
    pub(super) unsafe fn find(
        pmus: impl Iterator<Item = *mut bindings::pmu> + Clone,
        software: impl Iterator<Item = *mut bindings::pmu> + Clone,
    ) -> Self {
        let mut this = Self::default();
        let is_among = |pmu| pmus.clone().any(|own| own == pmu);
        // SAFETY: By the contract, and `any_event` gives allocated events.
        this.has_more = unsafe {
            listing::any_event(
                Iterator::chain(pmus.clone(), software),
                &listing::lock(),
                |event| {
                    (is_among((*event).pmu) || is_among(context_pmu(event)))
                        && !this.insert(Holder::of(event))
                },
            )
        };
        this
    }

    /// Returns whether it is in the list now.
    fn insert(&mut self, holder: Holder) -> bool {
        let mut places = self.first.iter_mut();
        places.any(|place| *place.get_or_insert(holder) == holder)
    }

    /// Whether nobody has.
    pub(crate) fn is_empty(&self) -> bool {
        self.first[0].is_none()
    }
}

impl fmt::Display for Holders {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, holder) in self.first.iter().flatten().enumerate() {
            out.write_str(if index == 0 { "" } else { ", " })?;
            holder.fmt(out)?;
        }
        out.write_str(if self.has_more { " and others" } else { "" })
    }
}
