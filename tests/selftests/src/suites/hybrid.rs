// SPDX-License-Identifier: GPL-2.0

//! A machine with several kinds of core, and a PMU for each.

use super::perf_tool::{self, figure, SHORT_WORK};
use crate::support::{event::group, pmu::is_drop_in, prelude::*, ring::rdpmc};

const WORK: u64 = 2_000_000;
const SLACK: u64 = 20_000;

const INSTRUCTIONS: u64 = perf::PERF_COUNT_HW_INSTRUCTIONS as u64;

/// The driver's PMUs that have CPUs, each with its last. Skips the test unless there are several.
fn kinds(pmu: &Pmu) -> Vec<(Pmu, usize)> {
    let expected = chip::kinds();
    require(expected.len() > 1, "several kinds of core");
    let mut pmus = pmu.kinds();
    pmus.retain(|pmu| !pmu.core_cpus().is_empty());
    assert_eq!(
        pmus.iter().map(Pmu::core_cpus).collect::<Vec<_>>(),
        expected
    );
    pmus.into_iter()
        .zip(expected.iter().map(|cpus| cpus[cpus.len() - 1]))
        .collect()
}

/// Goes round the kinds `rounds` times, and runs `WORK` more instructions on each than on the last.
fn visit_each(kinds: &[(Pmu, usize)], rounds: usize) {
    for ((_, cpu), share) in kinds.iter().zip(1..).cycle().take(rounds * kinds.len()) {
        os::pin(*cpu);
        spin(share * WORK);
    }
    os::pin(0);
}

/// A command that runs the 3:1 workload once on each kind.
fn command_on_each(kinds: &[(Pmu, usize)]) -> String {
    let run = |(_, cpu): &(Pmu, usize)| {
        format!(
            "taskset -c {cpu} {};",
            perf_tool::workload(2 * SHORT_WORK).join(" ")
        )
    };
    kinds.iter().map(run).collect()
}

/// Takes every CPU of the last kind offline, until the result is dropped. Returns them too.
fn last_kind_offline() -> (Vec<usize>, Vec<os::Undo>) {
    let cpus = kinds(&Pmu::main()).pop().unwrap().0.core_cpus();
    let away = cpus.iter().map(|&cpu| os::offline(cpu)).collect();
    (cpus, away)
}

tests!(
    fn each_cpu_is_in_the_list_of_its_kind() {
        require(chip::has(cpuid::HYBRID), "a hybrid");
        both(|pmu| {
            let (kinds, mut expected) = (pmu.kinds(), chip::kinds());
            // With the E-cores off, their PMU is there without CPUs.
            expected.resize(expected.len().max(2), Vec::new());
            assert_eq!(
                kinds.iter().map(Pmu::core_cpus).collect::<Vec<_>>(),
                expected
            );
            let names = kinds
                .iter()
                .map(|kind| os::read(kind.path("caps/pmu_name")));
            names.collect::<Vec<_>>()
        });
    }

    fn a_task_is_counted_by_the_kind_that_it_runs_on() {
        both(|pmu| {
            let kinds = kinds(pmu);
            // Each takes every general counter of its kind.
            let open = |(pmu, cpu): &(Pmu, usize)| {
                os::pin(*cpu);
                group(vec![pmu.branches(); Chip::this().counters])
            };
            let groups: Vec<_> = kinds.iter().map(open).collect();
            groups.iter().for_each(|events| events[0].enable());
            visit_each(&kinds, 5);
            groups.iter().for_each(|events| events[0].disable());
            for (events, share) in groups.iter().zip(1..) {
                for reading in events.iter().map(Event::read) {
                    assert_near!(reading.count, 5 * share * WORK / 2, SLACK);
                    assert!(reading.running_ns < reading.enabled_ns);
                }
            }
        });
    }

    fn a_period_goes_on_where_the_task_left_that_kind() {
        const PERIOD: u64 = 3 * WORK;
        rerun_if_stalled();
        both(|pmu| {
            let (kinds, log) = (kinds(pmu), Log::start());
            let open = |(pmu, _): &(Pmu, usize)| pmu.instructions().every(PERIOD).open();
            let events: Vec<_> = kinds.iter().map(open).collect();
            let rings: Vec<_> = events.iter().map(Event::map).collect();
            events.iter().for_each(Event::enable);
            visit_each(&kinds, 10);
            for (mut ring, share) in rings.into_iter().zip(1..) {
                assert_eq!(ring.periods(), vec![PERIOD; 10 * share / 3]);
            }
            log.expect_no_unknown_nmi();
        });
    }

    fn children_inherit_the_events_of_every_kind() {
        both(|pmu| {
            let kinds = kinds(pmu);
            let open = |(pmu, _): &(Pmu, usize)| {
                pmu.instructions().with(|attr| attr.set_inherit(1)).open()
            };
            let events: Vec<_> = kinds.iter().map(open).collect();
            events.iter().for_each(Event::enable);
            os::spawn(|| visit_each(&kinds, 3)).join();
            for (event, share) in events.iter().zip(1..) {
                assert_near!(event.count(), 3 * share * WORK, SLACK);
            }
        });
    }

    fn a_generic_event_goes_to_the_pmu_in_its_upper_half() {
        both(|pmu| {
            let kinds = kinds(pmu);
            for ((pmu, cpu), share) in kinds.iter().zip(1..) {
                let options = pmu.generic(perf::PERF_TYPE_HARDWARE, INSTRUCTIONS);
                for options in [options, options.while_on(*cpu)] {
                    assert_near!(
                        options.open().measure(|| visit_each(&kinds, 1)),
                        share * WORK,
                        SLACK
                    );
                }
            }
        });
    }

    /// As the NMI watchdog's does. Beside the built-in driver, perf offers it to rpmu first.
    fn a_generic_event_that_names_no_pmu_goes_to_the_main_one_for_its_cpu() {
        let kinds = kinds(&Pmu::main());
        let stats = driver::is_loaded().then(Stats::now);
        let options = Options::new(perf::PERF_TYPE_HARDWARE, INSTRUCTIONS);
        assert_near!(
            options.open().measure(|| visit_each(&kinds, 1)),
            WORK,
            SLACK
        );
        for ((_, cpu), share) in kinds.iter().zip(1..) {
            let event = options.while_on(*cpu).open();
            assert_near!(event.measure(|| visit_each(&kinds, 1)), share * WORK, SLACK);
        }
        if let Some(stats) = stats {
            let served = if is_drop_in() { 1 + kinds.len() } else { 0 };
            assert_eq!(stats.growth(["events"]), [served as u64]);
        }
    }

    fn a_cpu_of_another_kind_is_refused() {
        both(|pmu| {
            let kinds = kinds(pmu);
            for ((pmu, _), (_, cpu)) in kinds.iter().zip(kinds.iter().cycle().skip(1)) {
                let generic = pmu.generic(perf::PERF_TYPE_HARDWARE, INSTRUCTIONS);
                for options in [pmu.instructions().all_on(*cpu), generic.while_on(*cpu)] {
                    pmu.assert_refuses(options, ENOENT, "another kind");
                }
            }
        });
    }

    fn a_group_cannot_mix_kinds() {
        both(|pmu| {
            let kinds = kinds(pmu);
            let software = Options::software(perf::PERF_COUNT_SW_TASK_CLOCK);
            for ((one, _), (other, _)) in kinds.iter().zip(kinds.iter().cycle().skip(1)) {
                for members in [vec![one.branches()], vec![software, one.branches()]] {
                    let events = group(members);
                    other.assert_refuses(other.branches().beside(&events[0]), EINVAL, "two kinds");
                }
            }
        });
    }

    fn the_list_of_cpus_follows_hotplug() {
        both(|pmu| {
            let kinds = kinds(pmu);
            let (last, cpu) = kinds.last().unwrap();
            let (before, event) = (last.core_cpus(), last.instructions().open());
            let away = os::offline(*cpu);
            assert_eq!(last.core_cpus(), before[..before.len() - 1]);
            drop(away);
            assert_eq!(last.core_cpus(), before);
            assert_near!(
                event.measure(|| visit_each(&kinds, 1)),
                kinds.len() as u64 * WORK,
                SLACK
            );
        });
    }

    /// As when they are off in firmware.
    fn a_kind_without_cpus_opens_and_counts_nothing() {
        require(chip::has(cpuid::HYBRID), "a hybrid");
        let has_none = |pmu: &Pmu| pmu.core_cpus().is_empty();
        let _away = (chip::kinds().len() > 1).then(last_kind_offline);
        both(|pmu| {
            let absent = pmu.kinds().into_iter().find(has_none).unwrap();
            if !pmu.is_ours {
                return assert_eq!(absent.instructions().error(), Some(libc::ENOMEM));
            }
            let (none, all) = (absent.instructions().open(), pmu.instructions().open());
            none.during(|| all.during(|| spin(WORK)));
            assert_eq!((none.count(), none.read().running_ns), (0, 0));
            assert_near!(all.count(), WORK, SLACK);
        });
    }

    fn a_model_that_is_sold_without_e_cores_keeps_the_plain_name_where_it_can() {
        kinds(&Pmu::ours());
        let names = |parameters| {
            let _restore = driver::unloaded();
            model::set_cpuid(Op::SetCpuid, cpuid::HYBRID, 0);
            driver::load(parameters).unwrap();
            assert_near!(
                Pmu::ours().instructions().open().measure(|| spin(WORK)),
                WORK,
                SLACK
            );
            Pmu::ours().name
        };
        let expected = if is_drop_in() {
            ["cpu_core", "cpu"]
        } else {
            ["rpmu"; 2]
        };
        assert_eq!(["", "unlisted_cpu=1"].map(names), expected);
    }

    fn a_kind_that_is_offline_at_load_counts_once_it_is_online() {
        rerun_if_stalled();
        let (_ours, (cpus, away)) = (Pmu::ours(), last_kind_offline());
        let (_fresh, log) = (driver::reloaded(""), Log::start());
        let last = Pmu::ours().kinds().pop().unwrap();
        assert!(last.core_cpus().is_empty());
        let sampler = last.instructions().every(2 * WORK).open();
        let mut ring = sampler.map();
        drop(away);
        assert_eq!(last.core_cpus(), cpus);

        os::pin(cpus[0]);
        sampler.during(|| spin(11 * WORK));
        assert_eq!(ring.periods(), [2 * WORK; 5]);
        let events = group(vec![last.branches(); Chip::this().counters]);
        assert_eq!(last.branches().beside(&events[0]).error(), Some(EINVAL));
        assert_near!(events[0].measure(|| spin(WORK)), WORK / 2, SLACK);
        log.expect_no_unknown_nmi();
    }

    fn a_cpu_that_lacks_what_was_presumed_is_left_out_until_the_next_load() {
        require(
            is_drop_in() && Cpuid::read().enumerated_masks().is_some(),
            "drop-in mode and leaf 0x23",
        );
        let last = kinds(&Pmu::ours()).pop().unwrap().0;
        let _restore = driver::unloaded();
        driver::load("").unwrap();
        let cpus = last.core_cpus();
        for &cpu in &cpus {
            os::pin(cpu);
            model::set_cpuid(Op::SetOwnCpuid, cpuid::GENERAL_MASK, 0b11);
            // The counters that can sample precisely, and without bias, are among those.
            for register in
                (0..2).filter(|_| features::pebs() == Some(features::Pebs::Architectural))
            {
                model::ask(Op::SetOwnCpuid, &[(5 << 32) | 0x23, register, 0b11]);
            }
        }
        os::pin(0);
        let (_, away) = last_kind_offline();
        driver::unload().unwrap();
        driver::load("").unwrap();
        let mut log = Log::start();
        drop(away);
        log.expect_once(&format!("CPU {} lacks counters", cpus[0]));
        assert!(last.core_cpus().is_empty());

        driver::unload().unwrap();
        driver::load("").unwrap();
        assert_eq!(last.core_cpus(), cpus);
        let events = group([last.branches(); 2]);
        assert_eq!(last.branches().beside(&events[0]).error(), Some(EINVAL));
    }

    fn rdpmc_for_one_kind_shows_nothing_of_anothers_earlier_events() {
        require(driver::had_taken_over(), "a take-over");
        let kinds = kinds(&Pmu::ours());
        driver::reload();
        let (atom, cpu) = &kinds[1];
        let secret = atom.branches().open();
        secret.during(|| visit_each(&kinds, 1));
        let own = kinds[0].0.instructions().open();
        let _page = own.map();
        os::pin(*cpu);
        assert_eq!(rdpmc(0), 0);
        secret.during(|| spin(WORK));
        assert_eq!(rdpmc(0), 0);
    }

    fn plain_perf_stat_has_a_row_for_each_kind() {
        let main = kinds(&Pmu::main());
        let script = command_on_each(&main);
        both(|pmu| {
            let output = pmu.serve(&["perf", "stat", "-x,", "--no-scale", "sh", "-c", &script]);
            for (kind, _) in &main {
                let count = figure(&output, &format!("{}/instructions/", kind.name));
                assert!(count > 0.1 * (2 * SHORT_WORK) as f64, "{output}");
            }
        });
    }

    /// As it is while the NMI watchdog runs.
    fn rpmu_leaves_the_counts_of_a_busy_built_in_driver_right() {
        let (main, ours) = (kinds(&Pmu::built_in()), Pmu::ours());
        let busy = main[0].0.instructions().open();
        let script = command_on_each(&main[1..2]);
        let output = os::run(&[
            "perf",
            "stat",
            "-x,",
            "--no-scale",
            "-e",
            "cycles:u",
            "sh",
            "-c",
            &script,
        ]);
        assert!(
            figure(&output, "cpu_atom/") > (2 * SHORT_WORK) as f64,
            "{output}"
        );

        let cycles = ours.generic(perf::PERF_TYPE_HARDWARE, 0);
        assert_eq!(cycles.error(), Some(EBUSY));
        let trial = cycles.with(|attr| attr.read_format = 0).open();
        assert_near!(busy.measure(|| trial.during(|| spin(WORK))), WORK, SLACK);
        assert!(trial.try_read().is_none());
    }

    fn plain_perf_record_samples_each_kind() {
        let main = kinds(&Pmu::main());
        let (script, file) = (
            command_on_each(&main),
            format!("/tmp/rpmu-selftest-{}.data", std::process::id()),
        );
        let path = file.clone();
        let _remove = os::Undo::new(move || drop(std::fs::remove_file(path)));
        both(|pmu| {
            pmu.serve(&[
                "perf",
                "record",
                "-BN",
                "--no-bpf-event",
                "-o",
                &file,
                "sh",
                "-c",
                &script,
            ]);
            let samples = os::run(&["perf", "script", "-F", "event,ip,sym", "-i", &file]);
            for (kind, _) in &main {
                let is_own = |line: &str| line.contains(kind.name) && line.ends_with("three_parts");
                assert!(samples.lines().any(is_own), "no sample of {}", kind.name);
            }
        });
    }
);
