// SPDX-License-Identifier: GPL-2.0

//! Counting on the UPI and IIO PMUs.

use crate::support::uncore::{self, GNR, LINK_FLOWS, SKX, SPR};
use crate::support::{event::group, prelude::*};
use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// By PMU, die and what was counted.
type Counts = BTreeMap<(&'static str, u64, String), u64>;

/// What a second's traffic comes to on each die of a PMU.
fn count(pmu: &Pmu, events: &[(String, Options)], counts: &mut Counts) {
    let mut open = Vec::new();
    for cpu in pmu.cpus() {
        let members = group(events.iter().map(|(_, options)| options.all_on(cpu)));
        members[0].enable();
        open.push((uncore::die_of(cpu), members));
    }
    uncore::flow(1.0);
    for (die, members) in open {
        for ((what, _), event) in events.iter().zip(&members) {
            counts.insert((pmu.name, die, what.clone()), event.count());
        }
    }
}

fn count_everything() -> Counts {
    let mut counts = Counts::new();
    for pmu in uncore::all("upi_") {
        let events =
            LINK_FLOWS.map(|(flow, event, umask)| (format!("{flow:?}"), pmu.traffic(event, umask)));
        let received = ("received".to_owned(), pmu.traffic(3, 0x0f));
        count(&pmu, &[&events[..], &[received]].concat(), &mut counts);
    }
    for pmu in uncore::all("iio_") {
        let port = |(n, (flow, event, umask))| {
            (format!("{flow:?}"), pmu.traffic_of(n..n + 1, event, umask))
        };
        count(
            &pmu,
            &ports()
                .zip(uncore::port_flows())
                .map(port)
                .collect::<Vec<_>>(),
            &mut counts,
        );
    }
    for pmu in uncore::all("iio_free_running_") {
        let names = os::list(pmu.path("events"))
            .into_iter()
            .filter(|name| !name.contains('.'));
        let events: Vec<_> = names
            .map(|name| (name.clone(), pmu.event(&name).and_kernel()))
            .collect();
        count(&pmu, &events, &mut counts);
    }
    counts
}

/// A port for each kind of traffic, with the first and the last among them.
fn ports() -> impl Iterator<Item = u64> {
    [0, 1, 2, uncore::ports_per_stack() - 1].into_iter()
}

fn check_link(pmu: &Pmu, die: u64, counted: impl Fn(&str) -> u64) {
    for (flow, ..) in LINK_FLOWS {
        assert_eq!(
            counted(&format!("{flow:?}")),
            uncore::link_rate(die, pmu.number(), flow) * 9 / 64
        );
    }
    let Some(peer) = pmu.die_file(die) else {
        return;
    };
    let (link, socket) = peer
        .strip_prefix("upi_")
        .unwrap()
        .split_once(",die_")
        .unwrap();
    let sent = uncore::link_rate(socket.parse().unwrap(), link.parse().unwrap(), Flow::Data);
    assert_eq!(counted("received"), sent * 9 / 64);
}

/// The two PMUs of a stack have one number.
fn check_stack(pmu: &Pmu, die: u64, counts: &Counts) {
    // Where not every stack's bus is known, one without a file may be there.
    if pmu.die_file(die).is_none() && counts[&(pmu.name, die, "InboundRead".to_owned())] != 0 {
        return assert!(matches!(uncore::generation(), SPR | GNR));
    }
    let rate = |port, flow| {
        pmu.die_file(die)
            .map_or(0, |bus| uncore::port_rate(&bus, port..port + 1, flow))
    };
    for (port, (flow, ..)) in ports().zip(uncore::port_flows()) {
        assert_eq!(
            4 * counts[&(pmu.name, die, format!("{flow:?}"))],
            rate(port, flow),
            "{}",
            pmu.name
        );
    }
    let free = Pmu {
        name: pmu.name.replace("iio", "iio_free_running").leak(),
        is_ours: true,
    };
    for port in 0..uncore::ports_per_stack() {
        let name = format!("bw_in_port{port}");
        let scale: f64 = os::read(free.path(&format!("events/{name}.scale")))
            .parse()
            .unwrap();
        let bytes = counts[&(free.name, die, name)] as f64 * scale * f64::from(1 << 20);
        assert_near!(
            bytes,
            rate(port, Flow::InboundWrite) + rate(port, Flow::OutboundRead),
            40
        );
    }
}

fn refusals() -> Vec<Option<i32>> {
    let (link, stack, free) = (
        uncore::first("upi_"),
        uncore::first("iio_"),
        uncore::first("iio_free_running_"),
    );
    let mut errors = Vec::new();
    for good in [
        link.traffic(1, 0),
        stack.traffic(1, 0),
        free.traffic(0xff, 0x10),
    ] {
        assert_eq!(good.error(), None);
        let per_task = Options::new(good.attr.type_, good.attr.config).and_kernel();
        let user_only = good.with(|attr| attr.set_exclude_kernel(1));
        let bad = [
            good.every(1000),
            good.at_frequency(100),
            per_task,
            per_task.while_on(0),
            user_only,
        ];
        errors.extend(bad.map(Options::error));
    }
    let no_counter = [
        (&link, 0xff, 0),
        (&stack, 0xff, 0x20),
        (&free, 0xff, 0x11),
        (&free, 0xff, 0x28),
        (&free, 1, 0),
    ];
    errors.extend(no_counter.map(|(pmu, event, umask)| pmu.traffic(event, umask).error()));

    // A fifth event, and a third that needs one of a pair.
    for (options, room) in [
        (link.traffic(1, 0), 4),
        (stack.traffic(0x83, 4), 2),
        (stack.traffic(0xc0, 4), 2),
    ] {
        let full = group(vec![options; room]);
        errors.push(options.beside(&full[0]).error());
    }
    errors
}

tests!(
    fn every_link_and_stack_counts_its_own_traffic_as_with_intel_uncore() {
        let _still = uncore::still();
        let (ours, theirs) = uncore::with_each_driver(count_everything);
        for pmu in uncore::all("upi_") {
            for die in pmu.cpus().into_iter().map(uncore::die_of) {
                check_link(&pmu, die, |what| ours[&(pmu.name, die, what.to_owned())]);
            }
        }
        for pmu in uncore::all("iio_") {
            pmu.cpus()
                .into_iter()
                .for_each(|cpu| check_stack(&pmu, uncore::die_of(cpu), &ours));
        }
        // There, each of its UPI PMUs counts link 0.
        let is_spr = uncore::generation() == SPR;
        for ((name, die, what), found) in &theirs {
            let name = if is_spr && name.contains("upi") {
                "uncore_upi_0"
            } else {
                name
            };
            // It also counts on a link that reads as all ones.
            let expected = ours.get(&(name, *die, what.clone())).copied().unwrap_or(0);
            assert!(
                found.abs_diff(expected) <= 1,
                "{name} {what} on die {die}: {found}, not {expected}"
            );
        }
        // It has three of Cooper Lake's six links.
        let is_beyond = |name: &str| uncore::generation() == SKX && name >= "uncore_upi_3";
        assert!(ours
            .keys()
            .all(|key| theirs.contains_key(key) || is_beyond(key.0)));
    }

    fn what_cannot_be_counted_gets_einval_as_with_intel_uncore() {
        uncore::need();
        let (ours, theirs) = uncore::with_each_driver(refusals);
        assert_eq!(ours, [Some(EINVAL); 23]);
        assert_eq!(theirs, ours);

        let link = uncore::first("upi_").traffic(1, 0);
        for bit in [16, 17, 20, 56, 63] {
            assert_eq!(
                link.with(|attr| attr.config |= 1 << bit).error(),
                Some(EINVAL)
            );
        }
        os::as_nobody(|| assert_eq!(link.error(), Some(libc::EACCES)));
    }

    fn events_move_aside_for_those_with_a_constraint() {
        let (_still, stack) = (uncore::still(), uncore::first_stack());
        let clocks = [0, 1].map(|umask| stack.traffic(1, umask).open());
        clocks.iter().for_each(Event::enable);
        uncore::flow(1.0);
        let second = clocks[0].count();
        let inbound = group([4, 1].map(|umask| stack.traffic(0x83, umask)));
        inbound[0].during(|| uncore::flow(1.0));
        assert_eq!(clocks.map(|clock| clock.count()), [2 * second; 2]);
        let bus = stack.die_file(0).unwrap();
        let bytes = uncore::port_rate(&bus, 0..uncore::ports_per_stack(), Flow::InboundWrite);
        assert_eq!((second, 4 * inbound[1].count()), (500_000_000, bytes));
    }

    fn more_events_than_counters_take_turns() {
        let (_still, link) = (uncore::still(), uncore::first("upi_"));
        // Each with a threshold of its own, or they would share a counter.
        let data = |n: u64| {
            link.traffic(2, 0x0f)
                .with(|attr| attr.config |= n << 24)
                .open()
        };
        let events = [0, 1, 2, 3, 4, 5].map(data);
        let seconds = events
            .each_ref()
            .map(|event| event.measure(|| uncore::flow(1.0)));
        assert_eq!(seconds[0], link.flits(0));
        events.iter().for_each(Event::enable);
        let mut rounds = 0;
        os::wait_until("each event has had its share, and has waited", || {
            uncore::flow(1.0);
            rounds += 1;
            let readings = events.each_ref().map(Event::read);
            let turns: Vec<_> = readings
                .iter()
                .zip(seconds)
                .map(|(own, second)| own.count / second - 1)
                .collect();
            // In each round, each of the four counters has counted for one event.
            assert_eq!(turns.iter().sum::<u64>(), 4 * rounds, "{readings:?}");
            assert!(rounds < 1000, "{readings:?}");
            rounds >= 30
                && turns
                    .iter()
                    .all(|&own| (rounds / 3 + 1..rounds).contains(&own))
                && readings
                    .iter()
                    .all(|own| (own.enabled_ns / 3..own.enabled_ns).contains(&own.running_ns))
        });
    }

    fn any_number_of_events_that_count_the_same_share_a_counter() {
        let _still = uncore::still();
        let free = uncore::first("iio_free_running_").traffic(0xff, 0x10);
        for clock in [free, uncore::first("iio_").traffic(1, 0)] {
            let mut events = Vec::new();
            for _ in 0..20 {
                events.push(clock.open());
                events.last().unwrap().enable();
                uncore::flow(1.0);
            }
            drop(events.remove(0));
            uncore::flow(1.0);
            let counts: Vec<_> = events.iter().rev().map(Event::count).collect();
            assert_eq!(counts, (2..21).map(|n| n * 500_000_000).collect::<Vec<_>>());
        }
    }

    fn the_upper_half_of_a_links_umask_reaches_the_select_but_not_with_intel_uncore() {
        let _still = uncore::still();
        let narrowed = || {
            let link = uncore::first("upi_");
            let [narrow, all] = [0x10e, 0x0e]
                .map(|umask| link.traffic(4, umask).open().measure(|| uncore::flow(1.0)));
            narrow != 0 && narrow < all
        };
        assert_eq!(
            uncore::with_each_driver(narrowed),
            (true, matches!(uncore::generation(), SPR | GNR))
        );
    }

    fn events_move_when_their_cpu_goes_offline() {
        let (_still, link) = (uncore::still(), uncore::first("upi_"));
        let (reader, cpus) = (*link.cpus().last().unwrap(), 1..os::cpu_count());
        let other = cpus
            .into_iter()
            .find(|&cpu| cpu != reader && uncore::die_of(cpu) == uncore::die_of(reader));
        require(
            reader != 0 && other.is_some(),
            "two CPUs in the last socket",
        );
        let (other, second) = (other.unwrap(), link.flits(uncore::die_of(reader)));

        let events = [link.data_on(reader), link.data_on(other)];
        for (cpu, heir, seconds) in [(reader, other, 2), (other, reader, 4)] {
            uncore::flow(1.0);
            let _away = os::offline(cpu);
            uncore::flow(1.0);
            assert_eq!(link.cpus().last(), Some(&heir));
            assert_eq!(events.each_ref().map(Event::count), [seconds * second; 2]);
        }
    }

    fn without_an_event_no_counter_is_touched() {
        let (_still, before) = (uncore::still(), model::tally(Tally::UncoreAccesses));
        driver::reload();
        assert_eq!(model::tally(Tally::UncoreAccesses), before);
    }

    /// Only Skylake's can wrap this soon.
    fn a_narrow_counter_is_polled_in_time_but_not_by_intel_uncore() {
        let _still = uncore::still();
        require(uncore::generation() == SKX, "Skylake-SP");
        // Until rpmu has polled, and then as long for `intel_uncore`.
        let patience = Cell::new(Duration::from_secs(5));
        let wait_for_a_poll = || {
            let (start, before) = (Instant::now(), model::tally(Tally::UncoreAccesses));
            os::wait_until("the counter is polled, or the time is up", || {
                model::tally(Tally::UncoreAccesses) != before || start.elapsed() > patience.get()
            });
            patience.set(start.elapsed());
        };
        let wraps = || {
            let event = uncore::first("iio_free_running_")
                .traffic(0xff, 0x10)
                .open();
            // 0.6 of 2^36 ticks, twice.
            let count = event.measure(|| {
                uncore::flow(82.0);
                wait_for_a_poll();
                uncore::flow(82.0);
            });
            (164 * 500_000_000 - count) >> 36
        };
        assert_eq!(uncore::with_each_driver(wraps), (0, 1));
    }
);
