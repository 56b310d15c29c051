// SPDX-License-Identifier: GPL-2.0

//! Every box of the uncore, against `intel_uncore`.

use crate::support::uncore::{self, DMR, GNR, ICX, SKX, SPR};
use crate::support::{event::group, prelude::*};
use std::collections::BTreeMap;

/// A PMU's name as rpmu has it. `intel_uncore` has none for Sapphire Rapids' UBOX.
fn name(pmu: &Pmu) -> &'static str {
    match pmu.name {
        "uncore_type_5" => "uncore_ubox",
        name => name,
    }
}

/// `intel_uncore` drives Cooper Lake as Skylake, and so misses these.
fn is_cooper_lakes_own(name: &str) -> bool {
    let boxes = [
        "uncore_m3upi_2"..="uncore_m3upi_5",
        "uncore_upi_3"..="uncore_upi_5",
    ];
    uncore::generation() == SKX
        && Chip::this().stepping == 11
        && boxes.iter().any(|range| range.contains(&name))
}

/// The text of each file, by its PMU and its name.
fn files() -> BTreeMap<(&'static str, String), String> {
    let mut files = BTreeMap::new();
    // The suite "wiring" has the others.
    for pmu in uncore::boxes().iter().filter(|pmu| pmu.box_type() != "upi") {
        let directories = ["format", "events"]
            .into_iter()
            .filter(|name| pmu.path(name).exists());
        let inner = directories.flat_map(|directory| {
            os::list(pmu.path(directory))
                .into_iter()
                .map(move |name| format!("{directory}/{name}"))
        });
        for file in inner.chain(["alias", "cpumask"].map(str::to_owned)) {
            let text = std::fs::read_to_string(pmu.path(&file)).unwrap_or_default();
            files.insert((name(pmu), file), text.trim_end().to_owned());
        }
    }
    files
}

/// An event that has a bit or more in every field, and that any counter can count.
fn with_every_field(pmu: &Pmu, event: u64) -> Options {
    let fields = os::list(pmu.path("format"));
    let value = |field: &str| {
        if field == "event" {
            event
        } else {
            0x55_5555_5555
        }
    };
    let options = pmu.encode(fields.iter().map(|field| (field.as_str(), value(field))));
    // Another test has the upper bits.
    let bits = if uncore::generation() == DMR {
        u32::MAX.into()
    } else {
        u64::MAX
    };
    options.and_kernel().with(|attr| attr.config &= bits)
}

/// What a box has been told, and what that has counted in a second.
#[derive(Debug, PartialEq)]
struct Outcome {
    registers: Vec<[u64; 4]>,
    counts: Vec<u64>,
}

/// Counts as many of `events` as fit, as a group on the PMU's last die.
fn run(pmu: &Pmu, events: impl IntoIterator<Item = Options>) -> Outcome {
    let cpu = *pmu.cpus().last().unwrap();
    let mut open = Vec::<Event>::new();
    for options in events
        .into_iter()
        .map(|options| options.and_kernel().all_on(cpu))
    {
        open.extend(
            open.first()
                .map_or(options, |leader| options.beside(leader))
                .try_open(),
        );
    }
    let mut registers = Vec::new();
    if let Some(leader) = open.first() {
        leader.during(|| {
            uncore::flow(1.0);
            registers = uncore::running();
        });
    }
    Outcome {
        registers,
        counts: open.iter().map(Event::count).collect(),
    }
}

/// By PMU: all of its general counters, its fixed one, or its free-running ones.
fn program_everything() -> BTreeMap<(&'static str, &'static str), Outcome> {
    let mut outcomes = BTreeMap::new();
    for pmu in uncore::boxes().iter().filter(|pmu| !pmu.cpus().is_empty()) {
        let mut add = |what, outcome| outcomes.insert((name(pmu), what), outcome);
        if pmu.is_free_running() {
            add(
                "free",
                run(pmu, (0x10..=0x40).map(|umask| pmu.raw(0xff | (umask << 8)))),
            );
        } else {
            add(
                "general",
                run(pmu, (0x60..0x69).map(|event| with_every_field(pmu, event))),
            );
            add("fixed", run(pmu, [pmu.raw(0xff)]));
        }
    }
    outcomes
}

/// The filter that a CHA's event with all of `config1` set gets.
fn filters() -> Vec<u64> {
    let cha = uncore::all("cha_").pop().unwrap();
    let filter = |terms: &[(&str, u64)]| {
        let event = cha.encode(terms.iter().copied());
        let filter = run(&cha, [event.config1(u64::MAX)]).registers[0][3];
        // `intel_uncore` would keep these bits in the filter for the next event.
        run(&cha, [event]);
        filter
    };
    let by_event = [
        (0x34, 0x03),
        (0x34, 0x91),
        (0x35, 0x21),
        (0x36, 0x21),
        (0x38, 0x01),
    ];
    let by_event = by_event.into_iter().filter(|_| uncore::generation() == SKX);
    let mut all: Vec<_> = by_event
        .map(|(event, umask)| filter(&[("event", event), ("umask", umask)]))
        .collect();
    let thread = cha.encode([("event", 0x60), ("tid_en", 1), ("filter_tid", 0x1a5)]);
    all.push(run(&cha, [thread]).registers[0][3]);
    all
}

tests!(
    fn every_box_has_intel_uncores_name_and_files() {
        uncore::need();
        let (mut ours, mut theirs) = uncore::with_each_driver(files);
        ours.retain(|key, _| !is_cooper_lakes_own(key.0));
        // It offers the first socket's free-running counters on every die.
        if uncore::generation() == DMR {
            let is_wrong = |(pmu, file): &(&str, String)| pmu.contains("free") && file == "cpumask";
            for (_, text) in theirs.iter_mut().filter(|(key, _)| is_wrong(key)) {
                assert_eq!(std::mem::replace(text, "0".to_owned()), "0-3");
            }
            // And a hub's boxes on dies where they count nothing.
            let is_of_hub = |(pmu, file): &(&str, String)| {
                file == "cpumask" && ours[&(*pmu, file.clone())] == "0,2"
            };
            theirs
                .iter_mut()
                .filter(|(key, _)| is_of_hub(key))
                .for_each(|(_, text)| *text = text.replace("0-3", "0,2"));
        }
        let mut renamed = Vec::new();
        for ((pmu, file), text) in &mut theirs {
            let own = ours.get(&(pmu, file.clone()));
            // By these names perf's lists of events know them.
            let is_listed = |alias: &&String| {
                ["m2hbm", "mchbm", "mdf_"]
                    .iter()
                    .any(|word| alias.contains(word))
            };
            if let Some(alias) =
                own.filter(|own| file == "alias" && (is_listed(own) || text.is_empty()))
            {
                renamed.extend((alias != text).then(|| format!("{pmu} {alias}")));
                text.clone_from(alias);
            }
        }
        for (key, text) in &theirs {
            assert_eq!(ours.get(key), Some(text), "{key:?}");
        }
        assert_eq!(ours.len(), theirs.len());
        let has_hbm = !uncore::all("hbm_").is_empty();
        let expected: &[_] = match uncore::generation() {
            SPR if has_hbm => &[
                "uncore_hbm_0 uncore_mchbm_0",
                "uncore_hbm_1 uncore_mchbm_1",
                "uncore_m2m_4 uncore_m2hbm_4",
                "uncore_m2m_5 uncore_m2hbm_5",
                "uncore_ubox uncore_type_5",
            ],
            SPR => &["uncore_ubox uncore_type_5"],
            GNR => &[
                "uncore_mdf_sbo_0 uncore_mdf_0",
                "uncore_mdf_sbo_1 uncore_mdf_1",
            ],
            _ => &[],
        };
        assert_eq!(renamed, expected);
        assert!(uncore::one_of_each().len() >= 10);
    }

    fn every_box_is_programmed_and_counts_as_with_intel_uncore() {
        let (_still, generation) = (uncore::still(), uncore::generation());
        let (ours, theirs) = uncore::with_each_driver(program_everything);
        let mut boxes = Vec::new();
        for (key @ &(name, what), own) in &ours {
            let pmu = Pmu {
                name,
                is_ours: true,
            };
            let is_absent = generation == ICX && pmu.box_type() == "imc" && pmu.number() % 3 == 2;
            if what == "general" && !is_absent {
                assert!(
                    own.counts.len() >= 2 && own.registers.len() == own.counts.len(),
                    "{key:?}: {own:x?}"
                );
                assert!(
                    own.counts.iter().all(|&count| count > 0),
                    "{key:?}: {own:x?}"
                );
                boxes.push(own.registers[0][0]);
            }
            let Some(other) = theirs.get(key) else {
                assert!(is_cooper_lakes_own(name));
                continue;
            };
            let selects = |outcome: &Outcome, bits: u64| {
                Vec::from_iter(
                    outcome
                        .registers
                        .iter()
                        .map(|registers| registers[2] & bits),
                )
            };
            match (generation, pmu.box_type(), what) {
                // It leaves out the upper dword.
                (SKX | ICX, "upi", "general") | (ICX, "m2m", "general") => {
                    assert_eq!(
                        selects(own, u32::MAX.into()),
                        selects(other, u64::MAX),
                        "{key:?}"
                    );
                    assert!(!selects(own, u64::MAX << 32).contains(&0));
                }
                // It has no fixed counter there. PCM asks for one.
                (SPR, "ubox", "fixed") => assert!(other.registers.is_empty()),
                // It programs link 0's box for every link.
                (SPR, "upi" | "m3upi", "general") if pmu.number() != 0 => {
                    assert_eq!(selects(own, u64::MAX), selects(other, u64::MAX), "{key:?}");
                    assert_ne!(own.registers[0][0], other.registers[0][0]);
                }
                _ => {
                    // On Skylake, for a CHA's event with a thread's ID, it sets the whole filter.
                    let bits = if generation == SKX { 0x1ff } else { u64::MAX };
                    let masked = |outcome: &Outcome| {
                        Vec::from_iter(
                            outcome
                                .registers
                                .iter()
                                .map(|&[a, b, c, filter]| [a, b, c, filter & bits]),
                        )
                    };
                    assert_eq!(masked(own), masked(other), "{key:?}");
                    assert_eq!(own.counts.len(), other.counts.len(), "{key:?}");
                    for (&own, &other) in own.counts.iter().zip(&other.counts) {
                        assert!(own.abs_diff(other) <= 1, "{key:?}: {own}, not {other}");
                    }
                }
            }
        }
        let count = boxes.len();
        boxes.sort();
        boxes.dedup();
        assert_eq!(boxes.len(), count, "two PMUs have one box");
        let ticks = |name| &ours[&(name, "fixed")].counts;
        assert_eq!(
            ticks("uncore_imc_0"),
            &uncore::memory_rates(0, Flow::Ticks)[..1]
        );
        assert_eq!(
            ticks(uncore::first("ubox").name) == &[1_200_000_000],
            matches!(generation, SKX | ICX | SPR)
        );
    }

    /// `intel_uncore` drops those bits, and counts another event.
    fn diamond_rapids_refuses_what_does_not_reach_a_select() {
        let _still = uncore::still();
        require(uncore::generation() == DMR, "Diamond Rapids");
        let selects = || {
            ["cbo_", "pcie6_"].map(|box_type| {
                let pmu = uncore::first(box_type);
                run(&pmu, [pmu.raw(0x1_0000_0001)])
                    .registers
                    .first()
                    .map(|own| own[2])
            })
        };
        let (ours, theirs) = uncore::with_each_driver(selects);
        assert_eq!((ours, theirs), ([None, Some(0x1_0000_0001)], [Some(1); 2]));
    }

    fn a_hub_is_not_counted_twice_when_its_first_die_comes_online_late() {
        uncore::need();
        require(uncore::generation() == DMR, "Diamond Rapids");
        let offline = os::offline(2);
        driver::reload();
        let cpus = || ["imc_", "cbo_"].map(|box_type| uncore::first(box_type).cpus());
        assert_eq!(cpus(), [vec![0, 3], vec![0, 1, 3]]);
        drop(offline);
        assert_eq!(cpus(), [vec![0, 3], vec![0, 1, 2, 3]]);
        driver::reload();
        assert_eq!(cpus()[0], [0, 2]);
    }

    fn a_chas_filter_gets_the_bits_that_its_event_uses() {
        let _still = uncore::still();
        uncore::need_chas();
        let (ours, theirs) = uncore::with_each_driver(filters);
        assert_eq!(ours, theirs);
        assert!(
            !ours.contains(&0) && ours.last() == Some(&0x1a5),
            "{ours:x?}"
        );
    }

    fn events_that_set_a_filter_differently_take_turns() {
        uncore::need();
        uncore::need_chas();
        model::need();
        let cha = uncore::first("cha_");
        let thread = |event, id| {
            cha.encode([("event", event), ("tid_en", 1), ("filter_tid", id)])
                .and_kernel()
                .all_on(0)
        };
        let alike = group([thread(0x60, 1), thread(0x61, 1)]);
        assert_eq!(thread(0x62, 2).beside(&alike[0]).error(), Some(EINVAL));

        let other = thread(0x62, 2).open();
        [&alike[0], &other].map(Event::enable);
        let has_run = |event: &Event| event.read().running_ns > 0;
        while !(has_run(&alike[0]) && has_run(&other)) {
            os::sleep_ms(10);
        }
        [&alike[0], &other].map(Event::disable);
        for reading in [&alike[0], &other].map(Event::read) {
            assert!(
                reading.running_ns < reading.enabled_ns && reading.lost == 0,
                "{reading:?}"
            );
        }
    }

    fn each_band_of_the_power_unit_has_its_own_byte_but_not_with_intel_uncore() {
        let _still = uncore::still();
        require(
            matches!(uncore::generation(), SKX | ICX),
            "Skylake or Ice Lake",
        );
        let filter = || {
            let pcu = uncore::first("pcu");
            let bands =
                (0..4).map(|band| pcu.raw(0x0b + band).config1((0x21 + band) << (8 * band)));
            run(&pcu, bands).registers[0][3]
        };
        let (ours, theirs) = uncore::with_each_driver(filter);
        assert_eq!(ours, 0x2423_2221);
        assert!(theirs != ours && theirs as u8 == 0x21, "{theirs:#x}");
    }

    fn a_box_without_events_is_never_touched() {
        let _still = uncore::still();
        let accesses = |action: &dyn Fn()| {
            let before = model::tally(Tally::UncoreAccesses);
            action();
            model::tally(Tally::UncoreAccesses) - before
        };
        for pmu in uncore::one_of_each()
            .iter()
            .filter(|pmu| !pmu.is_free_running())
        {
            run(pmu, [pmu.raw(1)]);
        }
        assert!(uncore::running().is_empty());
        // Longer than Skylake's free-running counters go between polls.
        let idle = || {
            files();
            os::sleep_ms(if uncore::generation() == SKX {
                4500
            } else {
                100
            });
            driver::reload();
        };
        uncore::first("iio_free_running_")
            .traffic(0xff, 0x10)
            .open()
            .during(|| ());
        assert_eq!(accesses(&idle), 0);
    }

    fn a_bad_entry_in_the_table_costs_its_box_and_one_line() {
        const IMC: u64 = 6;
        const IN_MEMORY: u64 = 1 << 62;
        let _still = uncore::still();
        require(
            matches!(uncore::generation(), SPR | GNR),
            "a discovery table",
        );
        let boxes = || -> Vec<_> {
            let on_dies = |pmu: Pmu| pmu.cpus().into_iter().map(move |cpu| (pmu.name, cpu));
            uncore::boxes().into_iter().flat_map(on_dies).collect()
        };
        let (whole, _restore, mut tables) = (boxes(), driver::unloaded(), uncore::tables());
        let mut entries = tables
            .iter_mut()
            .flat_map(|table| table.chunks_mut(4).skip(1));
        let entry = entries.find(|entry| entry[2] == IMC | (1 << 16)).unwrap();
        let truth = entry.to_vec();
        // In RAM, in the I/O APIC, beyond all memory, unaligned, in a core's MSR, and without counters.
        for (word, value) in [
            (1, 0x1000_0000),
            (1, 0xfec0_0000),
            (1, 1 << 60),
            (1, truth[1] + 2),
            (0, truth[0] & !IN_MEMORY),
            (0, truth[0] & !0xff),
        ] {
            let mut log = Log::start();
            entry[word] = value;
            driver::load("").unwrap();
            entry[word] = truth[word];
            let found = boxes();
            let lost: Vec<_> = whole.iter().filter(|own| !found.contains(own)).collect();
            assert_eq!(lost, [&("uncore_imc_1", 0)], "{value:#x}");
            log.expect_once("left out 1 of the discovery tables' entries");
            driver::unload().unwrap();
        }
    }
);
