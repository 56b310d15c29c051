// SPDX-License-Identifier: GPL-2.0

//! A setting that root can turn on and off, by a file in the PMU's directory.

use crate::sys::{local::Local, percpu::ThisCpu};

pub(in crate::cpu) struct Toggle {
    /// The built-in driver's name for it.
    pub(in crate::cpu) name: &'static str,
    pub(in crate::cpu) is_on: Local<bool>,
    /// What each CPU must do when it changes.
    pub(in crate::cpu) apply: Option<fn(&ThisCpu, bool)>,
}
