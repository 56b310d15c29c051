// SPDX-License-Identifier: GPL-2.0

//! The instructions that a machine's CPU has, as far as QEMU can emulate them.

use super::{Machine, Vendor};

/// x86-64-v3, and the rest of what Haswell and Zen 1 both have.
const COMMON: &str =
    "ssse3 sse4.1 sse4.2 popcnt cx16 lahf-lm movbe xsave xsaveopt avx avx2 fma f16c \
                      bmi1 bmi2 abm rdtscp rdrand arat aes pclmulqdq fsgsbase";

/// What each generation adds to the one before it.
const INTEL: [&str; 5] = [
    "",
    "adx rdseed 3dnowprefetch", // Broadwell
    "clflushopt xgetbv1",       // Skylake
    "clwb sha-ni rdpid",        // Tremont
    "vaes",                     // Ice Lake, Gracemont and all after them
];
const AMD: [&str; 3] = [
    "adx rdseed 3dnowprefetch clflushopt xgetbv1 sha-ni sse4a", // Zen 1
    "clwb rdpid",                                               // Zen 2
    "vaes",                                                     // Zen 3
];

impl Machine {
    /// Its place in [`INTEL`] or [`AMD`].
    fn generation(&self) -> usize {
        match (self.cpu.vendor, self.cpu.family, self.cpu.model) {
            (Vendor::Intel, 6, 0x3c | 0x3f | 0x45 | 0x46) => 0,
            (Vendor::Intel, 6, 0x3d | 0x47 | 0x4f | 0x56) => 1,
            (Vendor::Intel, 6, 0x4e | 0x5e | 0x55 | 0x8e | 0x9e | 0xa5 | 0xa6) => 2,
            (Vendor::Intel, 6, 0x86 | 0x96 | 0x9c) => 3,
            (Vendor::Intel, ..) => 4,
            (_, 0x19.., _) => 2,
            (_, 0x17, 0x30..) => 1,
            _ => 0,
        }
    }

    /// By QEMU's names.
    pub(super) fn features(&self) -> impl Iterator<Item = &'static str> {
        let added: &[_] = if self.is_intel() { &INTEL } else { &AMD };
        let lists = [&COMMON].into_iter().chain(&added[..=self.generation()]);
        lists.flat_map(|list| list.split_whitespace())
    }

    /// Whether it has ERMS and FSRM, which tell that `rep movsb` is fast.
    pub(crate) fn fast_strings(&self) -> [bool; 2] {
        let is_newest = self.features().any(|name| name == "vaes");
        [self.is_intel() || is_newest, is_newest]
    }
}

#[cfg(test)]
mod tests {
    use crate::machine::shipped;

    #[test]
    fn a_cpu_has_the_instructions_of_its_generation() {
        for (machine, expected) in [
            ("haswell", "aes"),
            ("skx-2s", "aes adx"),
            ("zen2", "aes adx sha-ni sse4a"),
            ("spr-4s", "aes adx sha-ni vaes"),
            ("zen4", "aes adx sha-ni sse4a vaes"),
        ] {
            let is_there = |name: &&str| shipped(machine).features().any(|own| own == *name);
            let found: Vec<_> = ["aes", "adx", "sha-ni", "sse4a", "vaes"]
                .into_iter()
                .filter(is_there)
                .collect();
            assert_eq!(found.join(" "), expected, "{machine}");
        }
    }
}
