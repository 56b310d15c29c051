// SPDX-License-Identifier: GPL-2.0

//! What the driver turns down, and how.

use crate::support::prelude::*;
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

/// Asserts that a model which the driver does not list counts its architectural events, and that
/// the log says so once.
fn assert_counts_as_unlisted(parameters: &str, change: impl FnOnce()) {
    let _restore = driver::unloaded();
    change();
    let mut log = Log::start();
    driver::load(parameters).unwrap();
    log.expect_once("is not on the driver's list, so only its architectural events are counted");
    let pmu = Pmu::ours();
    let count = pmu.instructions().open().measure(|| spin(1_000_000));
    assert_near!(count, 1_000_000, 1000);
    pmu.assert_refuses(pmu.raw(0x0148), EOPNOTSUPP, "not listed");
}

fn set_perfmon_version(version: u32) {
    model::set_cpuid(Op::SetCpuid, cpuid::PERFMON_VERSION, version);
}

/// Ivy Bridge.
pub fn pose_as_old_and_unlisted() {
    model::pose_as(6, 0x3e);
    set_perfmon_version(3);
}

tests!(
    fn a_bit_outside_the_format_is_invalid() {
        let pmu = Pmu::ours();
        let mut allowed: Vec<_> = os::list(pmu.path("format"))
            .iter()
            .flat_map(|name| pmu.field_bits(name))
            .collect();
        // It ignores the bits for user, kernel, interrupt and enable.
        allowed.extend([16, 17, 20, 22]);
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
        Pmu::ours();
        driver::reload();
        let (pmu, mut log) = (Pmu::ours(), Log::start());
        assert_eq!(os::read(pmu.path("last_refusal")), "none");
        for _ in 0..3 {
            pmu.assert_refuses(pmu.raw(1 << 63), EINVAL, "EINVAL: config has a bit outside");
        }
        log.expect_once("an event was refused with EINVAL: config has a bit outside");
        assert_eq!(super::doctor::ask("refusal").1, "note");
    }

    fn the_control_bits_in_config_are_ignored() {
        both(|pmu| {
            let event = pmu.raw(0x53_00c0).open();
            assert_near!(event.measure(|| workload::syscalls(1000)), 4000, 1000);
        });
    }

    fn events_that_would_count_wrongly_are_not_supported() {
        let pmu = Pmu::ours();
        match Chip::this().intel {
            // Event select 0 stands for a fixed counter, and there is none with this number.
            true => pmu.assert_refuses(pmu.raw(0x0f00), EOPNOTSUPP, "no counter"),
            false => pmu.assert_refuses(pmu.raw(0xf_0000_00ff), EOPNOTSUPP, "merge"),
        }
    }

    fn counting_the_other_thread_needs_privilege() {
        require(features::has_any_thread(), "AnyThread");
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

        if features::has_any_thread() {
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

    fn a_newer_model_needs_no_parameter() {
        let (chip, _ours) = (Chip::this(), Pmu::ours());
        require(!chip.intel || chip.version >= 5, "AMD, or perfmon 5");
        assert_counts_as_unlisted("", || model::pose_as(0x1f, 0x01));
    }

    fn an_older_unlisted_model_needs_the_parameter_unless_it_is_a_guest() {
        let _ours = Pmu::ours();
        require(
            Chip::this().intel && !chip::has(cpuid::HYPERVISOR),
            "an Intel host",
        );
        let _restore = driver::unloaded();
        assert_no_core_pmu("not on the driver's list", pose_as_old_and_unlisted);
        assert_counts_as_unlisted("unlisted_cpu=1", pose_as_old_and_unlisted);
        assert_counts_as_unlisted("", || {
            pose_as_old_and_unlisted();
            model::pose_as_guest();
        });
    }

    fn perfmon_6_is_refused_beside_the_built_in_driver() {
        require(Chip::this().intel, "an Intel CPU");
        let _restore = (Pmu::built_in(), driver::unloaded());
        assert_no_core_pmu("rpmu take-over", || set_perfmon_version(6));
        set_perfmon_version(6);
        let (_, status, cure) = super::doctor::ask("counters");
        assert!(status == "blocked" && cure == "sudo rpmu take-over");
    }

    fn registers_that_do_not_work_are_found_out_and_a_guest_is_told_its_cure() {
        let _restore = (Pmu::ours(), driver::unloaded());
        for (health, reason) in [
            (Health::Deaf, "does not keep what is written to it"),
            (Health::Faulting, "registers fault"),
        ] {
            let harm = || _ = model::ask(Op::SetHealth, &[health as u64]);
            if !chip::has(cpuid::HYPERVISOR) {
                assert_no_core_pmu(&format!("{reason}; if this is a virtual machine"), harm);
            }
            assert_no_core_pmu(&format!("{reason}; have the hypervisor pass on"), || {
                harm();
                model::pose_as_guest();
            });
        }
    }
);
