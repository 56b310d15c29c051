// SPDX-License-Identifier: GPL-2.0

//! What the driver supports. The tests compare the CPUs with the driver's source.

use super::cpuid::{Identity, Vendor};

/// The kernels that the module builds for.
pub const KERNEL_SERIES: &[&str] = &["7.2", "7.3"];

/// What the kernel must have been built with, less `CONFIG_`.
pub const KERNEL_OPTIONS: &[&str] = &[
    "X86_64",
    "SMP",
    "RUST",
    "PERF_EVENTS",
    "EVENT_TRACING",
    "PCI",
];

/// The microarchitecture, if the driver lists it.
pub fn core(cpu: Identity) -> Option<&'static str> {
    use Vendor::{Amd, Intel};
    Some(match (cpu.vendor, cpu.family, cpu.model) {
        (Amd, 0x17, 0x00..=0x2f | 0x50..=0x5f) => "zen1",
        (Amd, 0x17, 0x30..=0x4f | 0x60..=0x7f | 0x90..=0x91 | 0xa0..=0xaf) => "zen2",
        (Amd, 0x19, 0x00..=0x0f | 0x20..=0x5f) => "zen3",
        (Amd, 0x19, 0x10..=0x1f | 0x60..=0xaf) => "zen4",
        (Amd, 0x1a, 0x00..=0x2f | 0x40..=0x4f | 0x60..=0x7f | 0xd0..=0xd7) => "zen5",
        (Intel, 6, 0x3c | 0x3f | 0x45 | 0x46) => "haswell",
        (Intel, 6, 0x3d | 0x47 | 0x4f | 0x56) => "broadwell",
        (Intel, 6, 0x4e | 0x55 | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => "skylake",
        (Intel, 6, 0x6a | 0x6c | 0x7d | 0x7e | 0x8c | 0x8d | 0xa7) => "icelake",
        (Intel, 6, 0x8f | 0xcf) => "sapphire_rapids",
        _ => return None,
    })
}

/// A generation of Xeon uncore.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Uncore {
    Skx,
    Icx,
    Spr,
}

pub fn uncore(cpu: Identity) -> Option<Uncore> {
    Some(match (cpu.vendor, cpu.family, cpu.model) {
        (Vendor::Intel, 6, 0x55) => Uncore::Skx,
        (Vendor::Intel, 6, 0x6a | 0x6c) => Uncore::Icx,
        (Vendor::Intel, 6, 0x8f | 0xcf) => Uncore::Spr,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    type Pairs = BTreeSet<(u32, u32)>;

    /// The values below 256 that a pattern such as `1 | 0x20..=0x2f` matches.
    fn matched(pattern: &str) -> Vec<u32> {
        let number = |text: &str| match text.trim().strip_prefix("0x") {
            Some(digits) => u32::from_str_radix(digits, 16).expect(pattern),
            None => text.trim().parse().expect(pattern),
        };
        let range = |part: &str| match part.split_once("..=") {
            Some((first, last)) => number(first)..=number(last),
            None if part.trim() == "_" => 0..=255,
            None => number(part)..=number(part),
        };
        pattern.split('|').flat_map(range).collect()
    }

    /// The pairs that a function of the driver accepts. It must be one `match` on a pair.
    fn accepted(source: &str, function: &str) -> Pairs {
        let (_, body) = source.split_once(function).expect(function);
        let (_, arms) = body.split_once("Some(match (").expect(function);
        let (arms, _) = arms.split_once("_ => return None").expect(function);
        let mut pairs = Pairs::new();
        for line in arms.lines().skip(1).map(str::trim) {
            if line.is_empty() || line.starts_with("//") {
                continue;
            }
            let arm = line
                .strip_prefix('(')
                .and_then(|arm| arm.split_once(") => "));
            let (left, right) = arm.and_then(|arm| arm.0.split_once(',')).expect(line);
            for first in matched(left) {
                pairs.extend(matched(right).into_iter().map(|second| (first, second)));
            }
        }
        pairs
    }

    fn ours(vendor: Vendor, is_listed: impl Fn(Identity) -> bool) -> Pairs {
        let all = (0..256).flat_map(|family| (0..256).map(move |model| (family, model)));
        all.filter(|&(family, model)| {
            is_listed(Identity {
                vendor,
                family,
                model,
            })
        })
        .collect()
    }

    #[test]
    fn the_cpus_are_the_drivers() {
        for (vendor, source, function) in [
            (
                Vendor::Amd,
                include_str!("../../../src/cpu/amd.rs"),
                "fn generation(",
            ),
            (
                Vendor::Intel,
                include_str!("../../../src/cpu/intel/models.rs"),
                "fn find(",
            ),
        ] {
            assert_eq!(
                ours(vendor, |cpu| core(cpu).is_some()),
                accepted(source, function)
            );
        }
    }

    #[test]
    fn the_uncores_are_the_drivers() {
        let steppings = accepted(include_str!("../../../src/uncore/generation.rs"), "fn of(");
        assert_eq!(
            ours(Vendor::Intel, |cpu| uncore(cpu).is_some()),
            steppings.into_iter().map(|(model, _)| (6, model)).collect()
        );
    }
}
