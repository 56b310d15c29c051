// SPDX-License-Identifier: GPL-2.0

//! No period may stall a CPU. A stall shows as a test that does not end.

use crate::support::{event::group, prelude::*};
use std::time::Instant;

const WORK: u64 = 4_000_000;

/// Samples as fast as possible on every general counter, until the throttle has stretched a period
/// far. How soon that is depends on the host, since the throttle eases off while a CPU stands still.
fn storm(options: Options) {
    let chip = Chip::this();
    let events = group(vec![options.every(chip.shortest_period()); chip.counters]);
    let mut ring = events[0].map();
    os::wait_until("a period is over 1000", || {
        assert!(events[0].measure(|| spin(WORK)) >= WORK / 2);
        ring.periods().iter().any(|&period| period > 1000)
    });
    assert!(events[0].read().lost > 0);
}

tests!(
    fn the_shortest_period_stalls_no_cpu_at_the_highest_limits() {
        let _restore = driver::reloaded("max_cpu_percent=50 max_sample_rate=1000000");
        let mut log = Log::start();
        let branches = Pmu::ours().branches();
        storm(branches);
        storm(branches.and_kernel());
        storm(
            branches
                .and_kernel()
                .all_on(0)
                .sampling(perf::PERF_SAMPLE_CALLCHAIN),
        );
        log.expect_once("periods are stretched");
    }

    fn an_unprivileged_user_stalls_no_cpu_with_the_shortest_period() {
        let branches = Pmu::ours().branches();
        os::as_nobody(|| storm(branches));
    }

    fn a_throttled_event_accounts_for_every_period() {
        // An NMI that is later than a whole period drops that period, as with the built-in driver.
        let period = model::slack(1000, 5000);
        let (event, stats) = (
            Pmu::ours().instructions().every(period).open(),
            Stats::now(),
        );
        let mut ring = event.map();
        let mut periods = Vec::new();
        os::wait_until("the event is throttled", || {
            assert_near!(
                event.measure(|| spin(WORK)),
                WORK,
                model::slack(1000, 2 * WORK / period)
            );
            periods.extend(ring.periods());
            periods.iter().any(|&own| own > period)
        });
        // To the end of the period that was cut short.
        let before = periods.len();
        while periods.len() == before {
            event.during(|| spin(period / 2));
            periods.extend(ring.periods());
        }
        let reading = event.read();
        assert_near!(
            periods.iter().sum::<u64>(),
            reading.count,
            model::slack(2, 10) * period
        );
        // A stretched period need not be a whole number of periods.
        assert_near!(
            periods.len() as u64 + reading.lost,
            reading.count / period,
            periods.len()
        );
        assert!(stats.growth(["throttles"])[0] > 0);
    }

    fn sampling_recovers_by_itself() {
        const PERIOD: u64 = 1000;
        let event = Pmu::ours().branches().every(PERIOD).open();
        let mut ring = event.map();
        let mut start = Instant::now();
        os::wait_until("a period is stretched", || {
            start = Instant::now();
            event.during(|| spin(WORK));
            ring.periods().iter().any(|&period| period > PERIOD)
        });
        // The CPU pays for its NMIs with at most four times as long.
        std::thread::sleep(4 * start.elapsed());
        // The first sample ends the stretched period.
        let [_, recovered] = [(); 2].map(|()| {
            os::sleep_ms(200);
            loop {
                event.during(|| spin(PERIOD / 2));
                if let Some(&period) = ring.periods().first() {
                    break period;
                }
            }
        });
        assert_eq!(recovered, PERIOD);
    }

    /// rr sets its period each time it resumes a task.
    fn a_period_that_is_set_anew_is_not_stretched_for_a_storm_that_has_passed() {
        const PERIOD: u64 = 1000;
        let _restore = driver::reloaded("max_sample_rate=250");
        let event = Pmu::ours().instructions().every(PERIOD).open();
        let mut ring = event.map();
        os::wait_until("a period is stretched far", || {
            event.during(|| spin(WORK));
            ring.periods().last() > Some(&(100 * PERIOD))
        });
        os::wait_until("a new period ends in time", || {
            event.set_period(PERIOD).unwrap();
            event.during(|| spin(3 * PERIOD / 2));
            ring.periods().contains(&PERIOD)
        });
    }

    fn max_sample_rate_sets_the_limit() {
        const PERIOD: u64 = 1 << 30;
        rerun_if_stalled();
        model::need();
        let throttles = || {
            let (event, stats) = (
                Pmu::ours().instructions().every(PERIOD).open(),
                Stats::now(),
            );
            event.enable();
            for _ in 0..10 {
                os::sleep_ms(20);
                (0..3).for_each(|_| model::retire(PERIOD));
            }
            stats.growth(["throttles"])[0]
        };
        assert_eq!(throttles(), 0);
        let _restore = driver::reloaded("max_sample_rate=250");
        assert!(throttles() > 0);
    }

    /// rr aborts if its interrupt comes late.
    fn a_storm_stretches_no_period_of_a_modest_event_beside_it() {
        const PERIOD: u64 = 100_003;
        rerun_if_stalled();
        let _restore = driver::reloaded("max_sample_rate=10000 max_cpu_percent=50");
        let pmu = Pmu::ours();
        let [storm, modest] =
            [pmu.branches().every(200), pmu.instructions().every(PERIOD)].map(Options::open);
        let mut ring = modest.map();
        storm.during(|| {
            modest.during(|| {
                for _ in 0..50 {
                    spin(3 * PERIOD);
                    os::sleep_ms(5);
                }
            })
        });
        assert!(storm.read().lost > 0);
        assert_eq!((ring.periods(), modest.read().lost), (vec![PERIOD; 150], 0));
    }
);
