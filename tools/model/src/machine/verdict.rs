// SPDX-License-Identifier: GPL-2.0

//! What a check of a machine file comes to.

use std::fmt::Display;
use std::ops::RangeInclusive;

pub(super) type Verdict = Result<(), String>;

pub(super) fn within<T: PartialOrd + Display>(
    key: impl Display,
    value: T,
    range: RangeInclusive<T>,
) -> Verdict {
    if range.contains(&value) {
        return Ok(());
    }
    Err(format!(
        "{key} is {value}; it must be from {} to {}",
        range.start(),
        range.end()
    ))
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}
