// SPDX-License-Identifier: GPL-2.0

//! Intel's off-core response, load latency, front-end and snoop events, whose `config1` goes into a
//! register that events share.

use crate::support::{event::group, prelude::*};
use rpmu_control::Health;

const WORK: u64 = 2_000_000;

/// Three kinds of response, for which there are two registers.
const RESPONSES: [u64; 3] = [0x1_0001, 0x3f_8040_0002, 0x1_0004];

/// Their registers have every bit.
const SNOOP: [u64; 2] = [0x0127, 0x0227];

fn off_core(pmu: &Pmu, responses: u64) -> Options {
    require(pmu.has_field("offcore_rsp"), "off-core response events");
    pmu.raw(Chip::this().off_core_codes()[0]).config1(responses)
}

/// The model counts one in so many instructions for a value.
fn rate(value: u64) -> u64 {
    2 + value % 251
}

/// Each extra register's event that this PMU has, with a value for it.
fn each_register(pmu: &Pmu) -> Vec<(u64, u64)> {
    require(pmu.has_field("offcore_rsp"), "off-core response events");
    let chip = Chip::this();
    let [first, second] = chip.off_core_codes();
    let load_latency = if chip.is_atom { 0x05d0 } else { 0x01cd };
    let is_redwood_cove_or_later =
        matches!(chip.model, 0xaa..=0xb5 | 0xbd | 0xc5..=0xcc | 0xd5 | 0xe5);
    let front_end = if is_redwood_cove_or_later {
        0x03c6
    } else {
        0x01c6
    };
    let mut kinds = vec![(first, RESPONSES[0]), (second, RESPONSES[1])];
    kinds.extend(pmu.has_field("ldlat").then_some((load_latency, 64)));
    kinds.extend(pmu.has_field("frontend").then_some((front_end, 0x40_0406)));
    if pmu.has_field("snoop_rsp") {
        kinds.extend([(SNOOP[0], 0x1234), (SNOOP[1], 1 << 63)]);
    }
    kinds
}

tests!(
    fn each_event_counts_what_its_register_selects() {
        model::need();
        on_each_kind(|_| {
            both(|pmu| {
                for (code, value) in each_register(pmu) {
                    let count = pmu.raw(code).config1(value).open().measure(|| spin(WORK));
                    assert_near!(count, WORK / rate(value), 1000 / rate(value) + 1);
                }
            })
        });
    }

    fn the_fields_are_the_built_in_drivers() {
        require(Chip::this().intel, "an Intel CPU");
        on_each_kind(|_| {
            both(|pmu| {
                let layout = |name: String| (pmu.field_bits(&name), name);
                os::list(pmu.path("format"))
                    .into_iter()
                    .map(layout)
                    .collect::<Vec<_>>()
            })
        });
    }

    fn each_register_takes_the_bits_that_it_takes_with_the_built_in_driver() {
        on_each_kind(|_| {
            both(|pmu| {
                let (_hold, registers) = (pmu.branches().open(), each_register(pmu));
                let codes = registers.iter().map(|&(code, _)| code);
                let front_end = [0x02c6, 0x40ad, 0x04c2]
                    .into_iter()
                    .filter(|_| registers.iter().any(|&(code, _)| code == 0x03c6));
                let bits = |code| {
                    let raw = pmu.raw(code);
                    let values = (0..64).map(|bit| 1u64 << bit);
                    values
                        .filter(|&value| raw.config1(value).error().is_none())
                        .sum::<u64>()
                };
                let taken: Vec<_> = codes
                    .chain(front_end)
                    .map(|code| (code, bits(code)))
                    .collect();
                assert!(taken.iter().all(|&(_, bits)| bits != 0), "{taken:x?}");
                taken
            })
        });
    }

    fn equal_values_share_a_register_and_a_second_takes_the_spare() {
        both(|pmu| {
            let values = [0, 1, 0].map(|n| RESPONSES[n]);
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

    fn three_values_take_turns_across_context_switches() {
        both(|pmu| {
            let before = RESPONSES.map(model::counted_off_core);
            let events = RESPONSES.map(|value| off_core(pmu, value).open());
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
            for ((event, value), before) in events.iter().zip(RESPONSES).zip(before) {
                assert_eq!(event.count(), model::counted_off_core(value) - before);
            }
        });
    }

    fn an_off_core_event_can_be_sampled() {
        model::need();
        both(|pmu| {
            let period = 2 * WORK / rate(RESPONSES[0]);
            let event = off_core(pmu, RESPONSES[0]).every(period).open();
            let mut ring = event.map();
            event.during(|| spin(11 * WORK));
            assert_eq!(ring.periods(), [period; 5]);
        });
    }

    fn a_register_that_the_other_driver_has_changed_is_written_again() {
        model::need();
        let (ours, theirs) = (Pmu::ours(), Pmu::built_in());
        for (pmu, value) in [(&ours, 0), (&theirs, 1), (&ours, 0)] {
            let count = off_core(pmu, RESPONSES[value])
                .open()
                .measure(|| spin(WORK));
            assert_near!(count, WORK / rate(RESPONSES[value]), 1000);
        }
    }

    fn what_the_registers_cannot_hold_is_refused() {
        both(|pmu| {
            for (code, _) in each_register(pmu)
                .into_iter()
                .filter(|(code, _)| !SNOOP.contains(code))
            {
                pmu.assert_refuses(pmu.raw(code).config1(1 << 60), EINVAL, "reserves");
            }
            let events = group([0, 1].map(|n| off_core(pmu, RESPONSES[n])));
            let third = off_core(pmu, RESPONSES[2]).beside(&events[0]);
            pmu.assert_refuses(third, EINVAL, "too many values");
        });
    }

    fn a_hypervisor_may_leave_the_registers_out() {
        let options = off_core(&Pmu::ours(), RESPONSES[0]);
        let _restore = driver::unloaded();
        model::pose_as_guest();
        model::ask(Op::SetHealth, &[Health::NoExtraRegisters as u64]);
        driver::load("").unwrap();
        let pmu = Pmu::ours();
        let options = pmu.raw(options.attr.config).config1(RESPONSES[0]);
        pmu.assert_refuses(options, libc::ENXIO, "hypervisor");
        assert_near!(pmu.instructions().open().measure(|| spin(WORK)), WORK, 1000);
    }
);
