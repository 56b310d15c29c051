// SPDX-License-Identifier: GPL-2.0

//! Where tasks keep their call stacks while they are not running.

use crate::cpu::hw::{
    lbr::{Lbr, SavedStack},
    Vendor,
};
use crate::sys::{
    percpu::ThisCpu,
    task::{Slab, Store, Task},
};
use kernel::{prelude::*, sync::Arc};

/// All kinds of core share one, since a task takes its call stack from one to another.
#[derive(Clone)]
pub(in crate::cpu) struct Stacks(Option<Arc<Store<SavedStack>>>);

impl Stacks {
    /// Has no room for any, unless one of the `kinds` records call stacks.
    pub(in crate::cpu) fn new<V: Vendor>(kinds: &[V]) -> Result<Self> {
        if !kinds.iter().filter_map(V::lbr).any(Lbr::has_call_stack) {
            return Ok(Self(None));
        }
        let store = Store::new(c"rpmu_call_stack")?;
        Ok(Self(Some(Arc::new(store, GFP_KERNEL)?)))
    }

    /// From where perf is to give each task its room.
    pub(in crate::cpu) fn slab(&self) -> Option<&Slab> {
        self.0.as_deref().map(Store::slab)
    }

    pub(super) fn of<'a>(&'a self, task: &Task, this_cpu: &'a ThisCpu) -> Option<&'a SavedStack> {
        self.0.as_ref()?.of(task, this_cpu)
    }
}
