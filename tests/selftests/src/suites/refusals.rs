// SPDX-License-Identifier: GPL-2.0

//! What the driver turns down, and how.

use crate::support::chip::cpuid;
use crate::support::{pmu::is_drop_in, prelude::*};
use rpmu_control::Health;

/// Asserts that the module finds no core PMU after `change`, and says why in one line.
fn assert_no_core_pmu(reason: &str, change: impl FnOnce()) {
    let _restore = driver::unloaded();
    change();
    let mut log = Log::start();
    let result = driver::load("");
    let others = log.expect_once(reason);
    assert!(
        others
            .iter()
            .all(|line| line.contains("taint") || line.contains("uncore")),
        "{others:?}"
    );
    // The uncore half loads without the other.
    let has_uncore = std::fs::exists("/sys/devices/uncore_iio_0").unwrap();
    assert_eq!(result, if has_uncore { Ok(()) } else { Err(ENODEV) });
    assert!(Pmu::find_ours().is_none() && !std::fs::exists(driver::DEBUGFS).unwrap());
}

/// Granite Rapids or Zen 6.
fn pose_as_unlisted() {
    let (family, number) = if Chip::this().intel {
        (6, 0xad)
    } else {
        (0x1a, 0x50)
    };
    model::pose_as(family, number);
}

tests!(
    fn a_bit_outside_the_format_is_invalid() {
        let pmu = Pmu::ours();
        let mut allowed: Vec<_> = os::list(pmu.path("format"))
            .iter()
            .flat_map(|name| pmu.field_bits(name))
            .collect();
        // As the main PMU, it ignores the bits for user, kernel, interrupt and enable.
        allowed.extend([16, 17, 20, 22].iter().filter(|_| is_drop_in()));
        for bit in (0..64).filter(|bit| !allowed.contains(bit)) {
            pmu.assert_refuses(pmu.raw(0xc0 | (1 << bit)), EINVAL, "outside the fields");
        }
        let with_config2 = pmu
            .instructions()
            .with(|attr| attr.__bindgen_anon_4.config2 = 1);
        for options in [pmu.instructions().config1(1), with_config2] {
            pmu.assert_refuses(options, EINVAL, "no use for it");
        }
    }

    fn a_reason_is_logged_once_and_doctor_shows_the_last() {
        let _fresh = (Pmu::ours(), driver::reloaded(""));
        let (pmu, mut log) = (Pmu::ours(), Log::start());
        assert_eq!(os::read(pmu.path("last_refusal")), "none");
        for _ in 0..3 {
            pmu.assert_refuses(pmu.raw(1 << 63), EINVAL, "EINVAL: config has a bit outside");
        }
        log.expect_once("an event was refused with EINVAL: config has a bit outside");
        assert_eq!(super::doctor::ask("refusal").1, "note");
    }

    fn the_main_pmu_ignores_the_control_bits_in_config() {
        require(is_drop_in(), "drop-in mode");
        let count = Pmu::ours()
            .raw(0x53_00c0)
            .open()
            .measure(|| workload::syscalls(1000));
        assert_near!(count, 4000, 1000);
    }

    fn what_is_not_supported_gives_the_errno_that_perf_falls_back_on() {
        let pmu = Pmu::ours();
        let sampled = pmu.instructions().every(1_000_000);
        let with_branches = sampled.sampling(perf::PERF_SAMPLE_BRANCH_STACK);
        let with_branches = with_branches
            .with(|attr| attr.branch_sample_type = perf::PERF_SAMPLE_BRANCH_ANY.into());
        pmu.assert_refuses(
            sampled.with(|attr| attr.set_precise_ip(1)),
            EOPNOTSUPP,
            "precise",
        );
        pmu.assert_refuses(with_branches, EOPNOTSUPP, "branch stacks");
        assert_eq!(os::read(pmu.path("caps/max_precise")), "0");
    }

    fn events_that_would_count_wrongly_are_not_supported() {
        let pmu = Pmu::ours();
        match Chip::this().intel {
            // Event select 0 stands for a fixed counter, and there is none with this number.
            true => pmu.assert_refuses(pmu.raw(0x0700), EOPNOTSUPP, "no counter"),
            false => pmu.assert_refuses(pmu.raw(0xf_0000_00ff), EOPNOTSUPP, "merge"),
        }
    }

    fn counting_the_other_thread_needs_privilege() {
        require(Pmu::ours().has_field("any"), "AnyThread");
        both(|pmu| {
            let options = pmu.raw(0x20_003c);
            assert_eq!(options.error(), None);
            os::as_nobody(|| assert_eq!(options.error(), Some(libc::EACCES)));
        });
    }

    /// The built-in driver checks an inherited event again, and so fails the fork.
    fn a_fork_is_never_refused() {
        let pmu = Pmu::ours();
        let inherited = |options: Options| options.with(|attr| attr.set_inherit(1));
        let leader = inherited(pmu.branches()).open();
        // A member that is disabled takes no room, until it is enabled.
        let member = inherited(pmu.branches())
            .beside(&leader)
            .with(|attr| attr.set_disabled(1));
        let members = [(); 12].map(|()| member.open());
        members.iter().for_each(Event::enable);
        os::spawn(|| ()).join();

        if pmu.has_field("any") {
            let _other_thread = inherited(pmu.raw(0x20_003c)).open();
            os::as_nobody(|| os::spawn(|| ()).join());
        }
    }

    fn a_parameter_out_of_range_is_named() {
        let _restore = (Pmu::ours(), driver::unloaded());
        for (name, value) in [
            ("max_cpu_percent", 0),
            ("max_cpu_percent", 51),
            ("max_sample_rate", 249),
        ] {
            let mut log = Log::start();
            assert_eq!(driver::load(&format!("{name}={value}")), Err(EINVAL));
            log.expect_once(&format!("{name} is {value}; it must be from"));
        }
    }

    fn a_cpu_without_counters_gives_enodev() {
        require(Chip::this().version == 0, "a CPU without counters");
        assert_no_core_pmu("CPUID lists no performance counters", || ());
    }

    fn an_unlisted_model_needs_the_parameter() {
        let _ours = Pmu::ours();
        assert_no_core_pmu("not on the driver's list", pose_as_unlisted);

        let _restore = driver::unloaded();
        pose_as_unlisted();
        driver::load("unlisted_cpu=1").unwrap();
        let pmu = Pmu::ours();
        assert_near!(
            pmu.instructions().open().measure(|| spin(1_000_000)),
            1_000_000,
            1000
        );
        pmu.assert_refuses(pmu.raw(0x0148), EOPNOTSUPP, "not listed");
    }

    fn hybrid_parts_and_perfmon_6_are_refused() {
        let _drivers = (Pmu::ours(), Pmu::built_in());
        require(Chip::this().intel, "an Intel CPU");
        let set = |leaf, register, value: u32| {
            move || {
                model::ask(Op::SetCpuid, &[leaf, register, value.into()]);
            }
        };
        assert_no_core_pmu("hybrid", set(7, 3, cpuid(7).edx | (1 << 15)));
        assert_no_core_pmu("perfmon 6", set(0xa, 0, (cpuid(0xa).eax & !0xff) | 6));
    }

    fn registers_that_do_not_work_are_found_out() {
        let _ours = Pmu::ours();
        for (health, reason) in [
            (Health::Deaf, "does not keep what is written"),
            (Health::Faulting, "registers fault"),
        ] {
            assert_no_core_pmu(reason, || {
                model::ask(Op::SetHealth, &[health as u64]);
            });
        }
    }
);
