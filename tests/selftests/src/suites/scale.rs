// SPDX-License-Identifier: GPL-2.0

//! Many CPUs, dies and events.

use crate::support::{cost, prelude::*, uncore};

tests!(
    fn a_load_costs_so_much_for_each_cpu_and_die() {
        Pmu::ours();
        let cpus = os::cpu_count() as u64;
        let dies = uncore::all("iio_")
            .first()
            .map_or(0, |pmu| pmu.cpus().len() as u64);
        let _restore = driver::unloaded();
        let (_, cost) = cost::of(|| driver::load("").unwrap());
        note(format_args!(
            "figure: a load with {cpus} CPUs and {dies} dies: {cost:?}"
        ));
        let pmus = 1 + uncore::boxes().len() as u64;
        assert!(cost.instructions <= 30_000 + pmus * (40_000 + 6000 * dies) + 500 * cpus);
        assert!(cost.bytes <= 200_000 + pmus * (40_000 + 2000 * dies + 600 * cpus));
        // Each CPU has room for 32 branches, and perf has a pointer there for each PMU.
        assert!(cost.bytes_per_cpu < 2304 + 8 * pmus);
    }

    fn every_cpu_counts_and_samples() {
        const PERIOD: u64 = 1_000_003;
        let cpus = 0..os::cpu_count();
        let events: Vec<_> = cpus
            .map(|cpu| {
                Pmu::ours()
                    .instructions()
                    .every(PERIOD)
                    .while_on(cpu)
                    .open()
            })
            .collect();
        for (cpu, event) in events.iter().enumerate() {
            os::pin(cpu);
            let mut ring = event.map();
            assert_near!(event.measure(|| spin(PERIOD * 3 / 2)), PERIOD * 3 / 2, 1000);
            assert_eq!(ring.take().len(), 1);
        }
    }

    fn a_thousand_events_on_one_cpu_each_cost_the_same_and_all_get_their_turn() {
        let options = Pmu::ours()
            .branches()
            .all_on(0)
            .with(|attr| attr.set_disabled(0));
        let interval = Pmu::ours().path("perf_event_mux_interval_ms");
        let seldom = os::set(&interval, "1000");
        let mut events: Vec<_> = (0..20).map(|_| options.open()).collect();
        // The least of a few, since a rotation can fall into any.
        let one_more = || {
            (0..3)
                .map(|_| cost::of(|| options.open()).1)
                .map(|cost| (cost.instructions, cost.bytes))
                .min()
                .unwrap()
        };
        let early = one_more();
        events.extend((20..1000).map(|_| options.open()));
        let late = one_more();
        note(format_args!(
            "figure: instructions and bytes for event 21: {early:?}, and for event 1001: {late:?}"
        ));
        assert!(late.0 <= early.0 * 3 / 2 && late.1 <= early.1 * 3 / 2);

        drop(seldom);
        for event in &events {
            while event.read().running_ns == 0 {
                spin(1_000_000);
            }
        }
    }
);
