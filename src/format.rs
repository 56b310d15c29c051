// SPDX-License-Identifier: GPL-2.0

//! The fields of an event's `config`, `config1` and `config2`, as a PMU's `format` directory in sysfs lists them.

use crate::sys::sysfs::{self, Group, Text};
use kernel::{fmt::Write, prelude::*, str::Formatter};

/// A field of one of those words. Its bits need not be next to each other.
#[derive(Clone, Copy)]
pub(crate) struct Field {
    pub(crate) name: &'static str,
    mask: u64,
    /// The number in its word's name, or 0.
    pub(crate) word: u8,
}

impl Field {
    pub(crate) const fn new(name: &'static str, mask: u64) -> Self {
        Self {
            name,
            mask,
            word: 0,
        }
    }

    pub(crate) const fn of_config1(name: &'static str, mask: u64) -> Self {
        Self {
            word: 1,
            ..Self::new(name, mask)
        }
    }

    pub(crate) const fn of_config2(name: &'static str, mask: u64) -> Self {
        Self {
            word: 2,
            ..Self::new(name, mask)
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
        config & !Self::config_bits(format) == 0
    }

    /// The bits of `config` that are in some field.
    pub(crate) fn config_bits(format: impl Iterator<Item = Self>) -> u64 {
        format
            .filter(|field| field.word == 0)
            .fold(0, |all, field| all | field.mask)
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
        out.write_str(match self.word {
            0 => "config:",
            1 => "config1:",
            _ => "config2:",
        })?;
        sysfs::write_list(out, self.bits())
    }
}
