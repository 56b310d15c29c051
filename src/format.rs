// SPDX-License-Identifier: GPL-2.0

//! The fields of an event's `config` and `config1`, as a PMU's `format` directory in sysfs lists them.

use crate::sys::sysfs::{self, Group, Text};
use kernel::{fmt::Write, prelude::*, str::Formatter};

/// A field of `config` or `config1`. Its bits need not be next to each other.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub(crate) name: &'static str,
    mask: u64,
    pub(crate) is_in_config1: bool,
}

impl Field {
    pub(crate) const fn new(name: &'static str, mask: u64) -> Self {
        Self {
            name,
            mask,
            is_in_config1: false,
        }
    }

    pub(crate) const fn of_config1(name: &'static str, mask: u64) -> Self {
        Self {
            name,
            mask,
            is_in_config1: true,
        }
    }

    /// From the first and the last bit of each of its parts.
    pub(crate) const fn of_bits(name: &'static str, mut parts: &[(u32, u32)]) -> Self {
        let mut mask = 0;
        while let [(first, last), rest @ ..] = parts {
            mask |= (u64::MAX << *first) & (u64::MAX >> (u64::BITS - 1 - *last));
            parts = rest;
        }
        Self::new(name, mask)
    }

    fn bits(self) -> impl DoubleEndedIterator<Item = u32> {
        (0..u64::BITS).filter(move |bit| self.mask & (1 << bit) != 0)
    }

    /// The field's value in its word.
    pub(crate) fn get(self, config: u64) -> u64 {
        self.bits()
            .rfold(0, |value, bit| (value << 1) | ((config >> bit) & 1))
    }

    /// Whether `config` sets no bit outside the fields of `format`.
    pub(crate) fn covers(format: impl Iterator<Item = Self>, config: u64) -> bool {
        format
            .filter(|field| !field.is_in_config1)
            .fold(config, |rest, field| rest & !field.mask)
            == 0
    }

    /// The `format` directory.
    pub(crate) fn group(format: impl Iterator<Item = Self>) -> Result<Group> {
        let mut group = Group::new(Some(c"format"))?;
        for field in format {
            group.add_live(fmt!("{}", field.name), field)?;
        }
        Ok(group)
    }
}

impl Text for Field {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        out.write_str(if self.is_in_config1 {
            "config1:"
        } else {
            "config:"
        })?;
        sysfs::write_list(out, self.bits())
    }
}
