// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::machine::{shipped, shipped_text};

const SECOND: Duration = Duration::from_secs(1);

fn still(machine: &Machine) -> Uncore {
    let mut uncore = Uncore::new(machine, Arc::default());
    uncore.set_flowing(false);
    uncore
}

fn at(physical: u64) -> Address {
    Address::from_physical(physical).unwrap()
}

#[test]
fn skylake_shows_its_buses_and_links() {
    let mut uncore = still(&shipped("skx-2s"));
    assert_eq!(uncore.rdmsr(0, 0x300), Some(0x8000_0000_5d3a_1700));
    assert_eq!(uncore.rdmsr(1, 0x300), Some(0x8000_0000_d7ae_8580));
    assert_eq!(uncore.read_config(at(0xb804_00c0)), Some(1));
    assert_eq!(uncore.read_config(at(0xb5d7_0094)), Some(0x0001_0100));
    assert_eq!(uncore.read_config(at(0xb5d7_0120)), Some(0x10));
}

#[test]
fn a_link_counts_nine_flits_for_64_bytes_and_receives_what_its_peer_sends() {
    let mut uncore = still(&shipped("skx-2s"));
    uncore.write_config(at(0xb5d7_0350), 0x40_0f02);
    uncore.write_config(at(0xb5d7_0358), 0x40_0f03);
    uncore.write_config(at(0xb5d7_0360), 0x00_0f02);
    uncore.add_traffic(SECOND);
    let counts = [0x318, 0x320, 0x328].map(|offset| uncore.read_config(at(0xb5d7_0000 + offset)));
    assert_eq!(counts, [140_625_000, 309_375_000, 0].map(Some));
}

#[test]
fn streamed_lines_share_the_links_to_their_socket_and_stay_off_them_at_home() {
    let mut uncore = still(&shipped("skx-2s"));
    uncore.write_config(at(0xb5d7_0350), 0x40_0f02);
    uncore.write_config(at(0xb5d7_0358), 0x40_0f03);
    uncore.write_config(at(0xb5d7_0360), 0x40_9702);
    for (from, to, lines) in [(0, 1, 100), (1, 0, 10), (0, 0, 1000)] {
        (0..lines).for_each(|_| uncore.carry_line([from, to], 0, true));
    }
    let counts = [0x318, 0x320, 0x328].map(|offset| uncore.read_config(at(0xb5d7_0000 + offset)));
    assert_eq!(counts, [450, 45, 0].map(Some));
}

#[test]
fn a_links_power_states_fill_its_time_and_its_two_ends_agree() {
    let ticks = |select: u64, events: [u32; 4]| {
        let mut uncore = still(&shipped("skx-2s"));
        for (event, offset) in events.into_iter().zip((0..).step_by(8)) {
            uncore.write_config(at(select + offset), 0x40_0000 | event);
        }
        uncore.add_traffic(SECOND);
        [0, 8, 16, 24].map(|offset| uncore.read_config(at(select - 0x38 + offset)).unwrap())
    };
    let sent = ticks(0xb5d7_0350, [0x01, 0x21, 0x26, 0x27]);
    assert_eq!(sent, [1300, 52, 1118, 130].map(|mega| mega * 1_000_000));
    assert_eq!(ticks(0xbd77_8350, [0x01, 0x21, 0x24, 0x25]), sent);
}

#[test]
fn either_freeze_holds_a_counter() {
    for (machine, block, select, counter, enable, freezes) in [
        (
            "icx-2s",
            0xa50,
            8,
            1,
            1 << 22,
            [(0xa50, 0x100, 0), (0x700, 1 << 63, 1 << 61)],
        ),
        ("spr-4s", 0x3010, 2, 8, 0, [(0x3010, 1, 0), (0x2ff0, 1, 0)]),
    ] {
        let mut uncore = still(&shipped(machine));
        uncore.wrmsr(1, block + select, enable | 1);
        for (control, freeze, thaw) in freezes {
            for value in [freeze, thaw] {
                uncore.wrmsr(1, control, value);
                uncore.add_traffic(SECOND);
            }
        }
        assert_eq!(uncore.rdmsr(1, block + counter), Some(1_000_000_000));
        assert_eq!(uncore.rdmsr(0, block + counter), Some(0));
    }
}

#[test]
fn an_event_on_the_wrong_counter_counts_nothing_and_is_a_violation() {
    let mut uncore = still(&shipped("skx-2s"));
    uncore.wrmsr(0, 0xa4a, 0x70f0_0040_0483);
    uncore.add_traffic(SECOND);
    assert_eq!(uncore.rdmsr(0, 0xa43), Some(0));
    let violations = &uncore.ledger.lock().unwrap().violations;
    assert_eq!(
        violations,
        &["socket 0: IIO counter 2 cannot count event 0x83"]
    );
}

#[test]
fn no_two_links_or_stacks_carry_the_same_traffic() {
    for name in ["skx-2s", "skx-8s", "icx-2s", "spr-4s", "spr-2s-snc"] {
        let machine = shipped(name);
        let links = (0..32).map(|n| link_rate(&machine, n / 4, n as u8 % 4, Flow::Data));
        let stacks = (0..=255).map(|bus| port_rate(&machine, bus, 0, Flow::InboundRead));
        let mut rates: Vec<_> = links.chain(stacks).flatten().collect();
        rates.sort();
        assert!(rates.len() >= 12, "{name}");
        assert!(rates.windows(2).all(|w| w[1] - w[0] > w[0] / 200), "{name}");
    }
}

#[test]
fn raw_overrides_win() {
    let text = shipped_text("spr-4s")
        + "[override]
           msr = [{ socket = 1, address = 0x340e, value = '0xffffffffffffffff' }]
           pci = [{ bus = 0x3e, device = 1, function = 1, offset = 0x94, value = 7 }]
           discovery = [{ socket = 2, offset = 0x28, value = 5 }]";
    let mut uncore = still(&Machine::parse(&text).unwrap());
    assert_eq!(uncore.rdmsr(1, 0x340e), Some(u64::MAX));
    assert_eq!(uncore.read_config(at(0xb3e0_9094)), Some(7));
    assert_eq!(uncore.memory().last(), Some(&(0xff00_2028, 5)));
}

#[test]
fn a_list_of_functions_adds_some_and_takes_the_others_away() {
    let text = shipped_text("skx-2s")
        + "[override]
           functions = [
               { bus = 0x5d, device = 0x0e, function = 0, device_id = 0x2058 },
               { bus = 0x5d, device = 0x0e, function = 4, device_id = 0x2058 },
           ]";
    let mut uncore = still(&Machine::parse(&text).unwrap());
    assert_eq!(uncore.read_config(at(0xb5d7_0120)), Some(0x10));
    assert_eq!(uncore.read_config(at(0xb5d7_4000)), Some(0x2058_8086));
    for link_1 in [0xb5d7_8000, 0xb5d7_8318] {
        assert_eq!(uncore.read_config(at(link_1)), None);
    }
    // A card is no part of the uncore.
    assert_eq!(uncore.read_config(at(0xb180_0000)), Some(0x0a54_8086));
}
