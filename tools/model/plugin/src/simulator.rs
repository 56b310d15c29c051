// SPDX-License-Identifier: GPL-2.0

//! The caches and the branch predictor of this thread's CPU.

use rpmu_model::simulation::Simulator;
use std::cell::RefCell;

thread_local! {
    static SIMULATOR: RefCell<Option<Simulator>> = const { RefCell::new(None) };
}

/// `None` if the CPU has never been simulated.
pub fn with<T>(action: impl FnOnce(&mut Simulator) -> T) -> Option<T> {
    SIMULATOR.with_borrow_mut(|own| own.as_mut().map(action))
}

/// Makes them first if `cpu`, which must be this thread's, has none.
#[inline]
pub fn with_new<T>(cpu: usize, action: impl FnOnce(&mut Simulator) -> T) -> T {
    SIMULATOR.with_borrow_mut(|own| action(own.get_or_insert_with(|| Simulator::new(cpu))))
}
