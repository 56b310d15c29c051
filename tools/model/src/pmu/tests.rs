// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::machine::shipped;

const COUNT_USER: u64 = select::ENABLE | select::INTERRUPT | select::USER;

struct Bench {
    pmu: Pmu,
    total: Activity,
}

impl Bench {
    fn new(machine: &str) -> Self {
        Self {
            pmu: Pmu::new(&shipped(machine), 0).unwrap(),
            total: Activity::default(),
        }
    }

    fn rdmsr(&self, msr: u32) -> Result<u64, Fault> {
        self.pmu.read(self.pmu.register(msr).unwrap())
    }

    fn wrmsr(&mut self, msr: u32, value: u64) -> Result<(), Fault> {
        self.pmu.write(self.pmu.register(msr).unwrap(), value)
    }

    fn set(&mut self, writes: &[(u32, u64)]) {
        for &(msr, value) in writes {
            self.wrmsr(msr, value).unwrap();
        }
    }

    fn run(&mut self, mode: Mode, instructions: u64) -> Outcome {
        let before = self.total;
        self.total += Activity::plain(instructions);
        self.pmu.advance(mode, &before, &self.total)
    }
}

#[test]
fn counts_only_in_the_selected_mode_and_while_ungated() {
    let mut zen = Bench::new("zen4");
    zen.set(&[(0xc001_0202, COUNT_USER | 0xc0)]);
    zen.run(Mode::User, 100);
    zen.run(Mode::Kernel, 7);
    zen.set(&[(0xc000_0301, 0b1)]);
    zen.run(Mode::User, 11);
    assert_eq!(zen.pmu.rdpmc(1), Ok(100));
    assert_eq!(zen.rdmsr(0xc001_0005), Ok(100));
}

#[test]
fn overflow_sets_status_until_a_one_is_written_to_clear() {
    let mut zen = Bench::new("zen4");
    zen.set(&[(0xc001_0205, WRAP - 10), (0xc001_0204, COUNT_USER | 0xc0)]);
    assert_eq!(zen.pmu.headroom(Mode::User), 10);
    assert_eq!(zen.pmu.headroom(Mode::Kernel), u64::MAX);
    assert_eq!(zen.run(Mode::User, 9).interrupts, 0);
    assert_eq!(zen.run(Mode::User, 3).interrupts, 1);
    assert_eq!(zen.pmu.rdpmc(2), Ok(2));
    zen.set(&[(0xc000_0302, !0b100)]);
    assert_eq!(zen.rdmsr(0xc000_0300), Ok(0b100));
    zen.set(&[(0xc000_0302, 0b100)]);
    assert_eq!(zen.rdmsr(0xc000_0300), Ok(0));
}

#[test]
fn amd_faults_on_what_it_lacks() {
    let mut zen = Bench::new("zen4");
    assert_eq!(zen.wrmsr(0xc000_0300, 0), Err(Fault));
    assert_eq!(zen.rdmsr(0xc000_0302), Ok(0));
    assert_eq!(zen.wrmsr(0xc000_0301, 1 << 6), Err(Fault));
    assert_eq!(zen.wrmsr(0xc001_0200, 1 << 21), Err(Fault));
    assert_eq!(zen.wrmsr(0xc001_020c, 0), Err(Fault));
    assert_eq!(zen.pmu.rdpmc(6), Err(Fault));
    assert_eq!(Bench::new("zen2").rdmsr(0xc000_0300), Err(Fault));
}

#[test]
fn large_increments_need_a_pair_and_overflow_at_64_bits() {
    let mut zen = Bench::new("zen2");
    zen.set(&[(0xc001_0200, COUNT_USER | 0xff03)]);
    zen.run(Mode::User, 10);
    assert_eq!(zen.pmu.rdpmc(0), Ok(150));

    zen.set(&[(0xc001_0202, 0xf_0040_00ff), (0xc001_0201, WRAP - 20)]);
    assert_eq!(zen.run(Mode::User, 10).overflows, 0);
    assert_eq!(zen.pmu.rdpmc(0), Ok(WRAP + 180));
    zen.set(&[(0xc001_0203, 0xffff), (0xc001_0201, WRAP - 20)]);
    assert_eq!(zen.run(Mode::User, 1).overflows, 1);
}

#[test]
fn narrow_writes_extend_the_sign() {
    let mut haswell = Bench::new("haswell");
    haswell.set(&[(0xc1, 0x12_8000_0000), (0xc2, 0x12_7000_0000)]);
    assert_eq!(haswell.pmu.rdpmc(0), Ok(0xffff_8000_0000));
    assert_eq!(haswell.pmu.rdpmc(1), Ok(0x7000_0000));
    assert_eq!(haswell.wrmsr(0x4c1, 0), Err(Fault));

    let mut skylake = Bench::new("skx-2s");
    skylake.set(&[(0x4c1, 0x12_8000_0000)]);
    assert_eq!(skylake.pmu.rdpmc(0), Ok(0x12_8000_0000));
    assert_eq!(skylake.wrmsr(0x4c1, WRAP), Err(Fault));
}

#[test]
fn fixed_counters_follow_their_control_field() {
    let mut skylake = Bench::new("skx-2s");
    skylake.set(&[
        (0x38d, 0x2a1),
        (0x38f, 0b111 << 32),
        (0x30a, WRAP - 1),
        (0x390, 1 << 63),
    ]);
    assert_eq!(skylake.run(Mode::User, 1200).interrupts, 1);
    assert_eq!(skylake.pmu.rdpmc(1 << 30), Ok(0));
    assert_eq!(skylake.pmu.rdpmc((1 << 30) | 1), Ok(1199));
    // 2400 MHz against 3000.
    assert_eq!(skylake.pmu.rdpmc((1 << 30) | 2), Ok(960));
    assert_eq!(skylake.rdmsr(0x38e), Ok(1 << 33));
    assert_eq!(skylake.wrmsr(0x38d, 0x1000), Err(Fault));
}

#[test]
fn a_restricted_event_counts_nothing_on_another_counter() {
    let mut haswell = Bench::new("haswell");
    haswell.set(&[(0x186, COUNT_USER | 0x1c0), (0x187, COUNT_USER | 0x1c0)]);
    haswell.run(Mode::User, 50);
    assert_eq!(
        (haswell.pmu.rdpmc(0), haswell.pmu.rdpmc(1)),
        (Ok(0), Ok(50))
    );
}

#[test]
fn errata_are_violations() {
    let mut haswell = Bench::new("haswell");
    haswell.set(&[(0x187, COUNT_USER | 0x1c0), (0xc2, WRAP - 127)]);
    assert_eq!(haswell.run(Mode::User, 1).violations.len(), 1);
    haswell.set(&[(0xc2, WRAP - 128)]);
    assert_eq!(haswell.run(Mode::User, 1).violations.len(), 0);

    let mut skylake = Bench::new("skx-2s");
    skylake.set(&[(0x189, COUNT_USER | 0xc4), (0xc4, 0)]);
    assert_eq!(skylake.run(Mode::User, 1).violations.len(), 1);
    skylake.set(&[(0x10f, 1), (0xc4, 0)]);
    assert_eq!(skylake.run(Mode::User, 1).violations.len(), 0);
}

#[test]
fn the_register_for_force_abort_has_the_bits_that_cpuid_promises() {
    assert_eq!(Bench::new("icx-2s").wrmsr(0x10f, 0), Err(Fault));
    assert_eq!(Bench::new("skx-2s").wrmsr(0x10f, 0b10), Err(Fault));
    let mut coffee_lake = Bench::new("cfl");
    assert_eq!(coffee_lake.wrmsr(0x10f, 0b110), Ok(()));
    assert_eq!(coffee_lake.wrmsr(0x10f, 0b1000), Err(Fault));
}

#[test]
fn version_6_has_second_addresses_and_a_second_unit_mask() {
    const WIDE: u64 = (1 << 40) | 0xc0;
    let mut lunar_lake = Bench::new("lnl");
    lunar_lake.set(&[(0x1925, COUNT_USER | WIDE), (0x1924, 5), (0x1984, 7)]);
    lunar_lake.run(Mode::User, 100 * (2 + WIDE % 251));
    assert_eq!(lunar_lake.pmu.rdpmc(9), Ok(105));
    assert_eq!(lunar_lake.rdmsr(0x30a), Ok(7));

    let mut granite_rapids = Bench::new("gnr-2s");
    assert_eq!(granite_rapids.rdmsr(0x1900), Err(Fault));
    assert_eq!(granite_rapids.wrmsr(0x186, WIDE), Err(Fault));
}

#[test]
fn four_amd_counters_have_only_the_old_addresses() {
    let mut guest = Bench::new("epyc-guest");
    assert_eq!(guest.wrmsr(0xc001_0003, COUNT_USER), Ok(()));
    assert_eq!(guest.rdmsr(0xc001_0200), Err(Fault));
}
