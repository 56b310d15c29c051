// SPDX-License-Identifier: GPL-2.0

//! Intel's off-core response, load latency, front-end and snoop events, whose `config1` goes into a
//! register that events share.

use crate::support::features::ExtraRegister;
use crate::support::{event::group, prelude::*};
use rpmu_control::Health;
use std::collections::BTreeMap;

const WORK: u64 = 2_000_000;

/// One more kind of response than there are registers.
fn responses() -> Vec<u64> {
    let chip = Chip::this();
    match chip.has_off_module_registers() {
        true => (0..5).map(|number| chip.response(number)).collect(),
        false => vec![chip.response(0), 0x3f_8040_0002, chip.response(2)],
    }
}

/// Skips the test if there are none, or if a hypervisor may have left them out.
fn registers() -> Vec<ExtraRegister> {
    let registers = features::extra_registers();
    require(
        !registers.is_empty() && !chip::has(cpuid::HYPERVISOR),
        "off-core response events",
    );
    registers
}

fn off_core(pmu: &Pmu, responses: u64) -> Options {
    pmu.raw(registers()[0].code).config1(responses)
}

/// The model counts one in so many instructions for a value.
fn rate(value: u64) -> u64 {
    2 + value % 251
}

/// An event for each register, with a value for it.
fn each_register() -> Vec<(u64, u64)> {
    let registers = registers();
    let responses = responses();
    let values: [(_, &[u64]); 4] = [
        ("offcore_rsp", &responses),
        ("ldlat", &[64]),
        ("frontend", &[0x40_0406]),
        ("snoop_rsp", &[0x1234, 1 << 63]),
    ];
    let events = |(field, values): (&'static str, &[u64])| {
        let own = registers
            .iter()
            .filter(move |register| register.field == field);
        own.map(|register| register.code).zip(values.to_vec())
    };
    values.into_iter().flat_map(events).collect()
}

/// Each file in an Intel PMU's `format/`, and its bits as [`Pmu::field_bits`] has them.
fn fields(pmu: &Pmu) -> BTreeMap<String, Vec<usize>> {
    let (is_wide, has_tsx, registers) = (
        features::has_wide_select(),
        features::has_tsx(),
        features::extra_registers(),
    );
    let is_modular = Chip::this().has_off_module_registers();
    let has = |field| registers.iter().any(|register| register.field == field);
    [
        (true, "event", "0-7"),
        (true, "umask", if is_wide { "8-15,40-47" } else { "8-15" }),
        (true, "edge", "18"),
        (true, "pc", "19"),
        (features::has_any_thread(), "any", "21"),
        (true, "inv", "23"),
        (true, "cmask", "24-31"),
        (has_tsx, "in_tx", "32"),
        (has_tsx, "in_tx_cp", "33"),
        (is_wide, "eq", "36"),
        (
            has("offcore_rsp") && (pmu.is_ours || !is_modular),
            "offcore_rsp",
            "64-127",
        ),
        (is_modular, "offmodule_rsp", "64-127"),
        (features::has_metrics_clear(), "metrics_clear", "64"),
        (chip::has(cpuid::COUNTER_RELOAD), "acr_mask", "128-191"),
        (has("ldlat"), "ldlat", "64-79"),
        (has("frontend"), "frontend", "64-87"),
        (has("snoop_rsp"), "snoop_rsp", "64-127"),
    ]
    .into_iter()
    .filter(|&(is_there, ..)| is_there)
    .map(|(_, name, bits)| (name.to_owned(), os::expand(bits)))
    .collect()
}

tests!(
    fn each_event_counts_what_its_register_selects() {
        model::need();
        on_each_kind(|_| {
            both(|pmu| {
                for (code, value) in each_register() {
                    let count = pmu.raw(code).config1(value).open().measure(|| spin(WORK));
                    assert_near!(count, WORK / rate(value), 1000 / rate(value) + 1);
                }
            })
        });
    }

    fn format_has_the_fields_that_the_cpu_has() {
        require(features::core().is_some(), "an Intel CPU");
        on_each_kind(|_| {
            both(|pmu| {
                let names = os::list(pmu.path("format")).into_iter();
                let found = names.map(|name| (name.clone(), pmu.field_bits(&name)));
                assert_eq!(found.collect::<BTreeMap<_, _>>(), fields(pmu));
            })
        });
    }

    fn each_register_takes_just_the_bits_that_it_has() {
        on_each_kind(|_| {
            let registers = registers();
            both(|pmu| {
                let _hold = pmu.branches().open();
                for &ExtraRegister { code, bits, .. } in &registers {
                    let (raw, values) = (pmu.raw(code), (0..64).map(|bit| 1u64 << bit));
                    let taken: u64 = values
                        .filter(|&value| raw.config1(value).error().is_none())
                        .sum();
                    assert_eq!(taken, bits, "{code:#x} takes {taken:#x}");
                }
            })
        });
    }

    fn equal_values_share_a_register_and_a_second_takes_the_spare() {
        both(|pmu| {
            let values = [0, 1, 0].map(|n| responses()[n]);
            let before = values.map(model::counted_off_core);
            let events = group(values.map(|value| off_core(pmu, value)));
            events[0].during(|| spin(WORK));
            let counts = [0, 1, 2].map(|n| events[n].count());
            let truth = [0, 1].map(|n| model::counted_off_core(values[n]) - before[n]);
            assert_eq!([counts[0] + counts[2], counts[1]], truth);
            for (count, value) in counts.into_iter().zip(values) {
                assert_near!(count, WORK / rate(value), 1000);
            }
        });
    }

    fn too_many_values_take_turns_across_context_switches() {
        both(|pmu| {
            let before = Vec::from_iter(responses().into_iter().map(model::counted_off_core));
            let events = Vec::from_iter(
                responses()
                    .into_iter()
                    .map(|value| off_core(pmu, value).open()),
            );
            events.iter().for_each(Event::enable);
            // Until each has both counted and waited, however fast the host is.
            let has_had_turns = |event: &Event| {
                let reading = event.read();
                reading.count > WORK / 100 && reading.running_ns < reading.enabled_ns
            };
            while !events.iter().all(has_had_turns) {
                os::with_switches(12, |_| spin(WORK));
            }
            events.iter().for_each(Event::disable);
            for ((event, value), before) in events.iter().zip(responses()).zip(before) {
                assert_eq!(event.count(), model::counted_off_core(value) - before);
            }
        });
    }

    fn an_off_core_event_can_be_sampled() {
        rerun_if_stalled();
        model::need();
        both(|pmu| {
            let period = 2 * WORK / rate(responses()[0]);
            let event = off_core(pmu, responses()[0]).every(period).open();
            let mut ring = event.map();
            event.during(|| spin(11 * WORK));
            assert_eq!(ring.periods(), [period; 5]);
        });
    }

    fn a_register_that_the_other_driver_has_changed_is_written_again() {
        model::need();
        let (ours, theirs) = (Pmu::ours(), Pmu::built_in());
        for (pmu, value) in [(&ours, 0), (&theirs, 1), (&ours, 0)] {
            let count = off_core(pmu, responses()[value])
                .open()
                .measure(|| spin(WORK));
            assert_near!(count, WORK / rate(responses()[value]), 1000);
        }
    }

    fn what_the_registers_cannot_hold_is_refused() {
        both(|pmu| {
            for register in registers()
                .iter()
                .filter(|register| register.bits != u64::MAX)
            {
                pmu.assert_refuses(pmu.raw(register.code).config1(1 << 60), EINVAL, "reserves");
            }
            let mut all = responses().into_iter().map(|value| off_core(pmu, value));
            let (last, events) = (all.next_back().unwrap(), group(all));
            pmu.assert_refuses(last.beside(&events[0]), EINVAL, "too many values");
        });
    }

    fn a_hypervisor_may_leave_the_registers_out() {
        let options = off_core(&Pmu::ours(), responses()[0]);
        let _restore = driver::unloaded();
        model::pose_as_guest();
        model::ask(Op::SetHealth, &[Health::NoExtraRegisters as u64]);
        driver::load("").unwrap();
        let pmu = Pmu::ours();
        let options = pmu.raw(options.attr.config).config1(responses()[0]);
        pmu.assert_refuses(options, libc::ENXIO, "hypervisor");
        assert_near!(pmu.instructions().open().measure(|| spin(WORK)), WORK, 1000);
    }
);
