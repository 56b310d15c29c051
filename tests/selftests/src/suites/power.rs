// SPDX-License-Identifier: GPL-2.0

//! CPUs that go away and come back while events are open.

use crate::support::prelude::*;

const PERIOD: u64 = 2_000_003;
const WORK: u64 = 3 * PERIOD;

/// Asserts that a running event of this task counts and samples on a CPU.
fn assert_works_on(cpu: usize, event: &Event) {
    rerun_if_stalled();
    os::pin(cpu);
    let (mut ring, before) = (event.map(), event.count());
    spin(WORK);
    assert_near!(event.count() - before, WORK, 1000);
    assert_near!(ring.take().len(), 3, 1);
    os::pin(0);
}

tests!(
    fn events_work_on_a_cpu_that_has_been_offline() {
        both(|pmu| {
            let (task, cpu) = (
                pmu.instructions().every(PERIOD).open(),
                pmu.instructions().all_on(1).open(),
            );
            task.enable();
            cpu.enable();
            assert_works_on(1, &task);
            drop(os::offline(1));
            // perf takes a CPU's events from it for good.
            let last = cpu.count();
            assert_works_on(1, &task);
            assert!(last >= WORK);
            assert_eq!(cpu.count(), last);
        });
    }

    fn a_cpu_that_comes_online_later_is_reset() {
        const RUNNING: u64 = 0x43_00c0;
        model::need();
        let (chip, away) = (Chip::this(), os::offline(1));
        let event = Pmu::ours().instructions().every(PERIOD).open();
        model::ask(Op::Poke, &[1, chip.select_msr(2), RUNNING]);
        drop(away);
        model::assert_idle();
        event.enable();
        assert_works_on(1, &event);
    }

    fn counting_and_sampling_go_on_after_suspend_to_ram() {
        let pmu = Pmu::ours();
        let task = pmu.instructions().every(PERIOD).open();
        // This one runs all the way down, on the CPU that stays online.
        let cpu = pmu.branches().all_on(0).open();
        task.enable();
        cpu.enable();
        spin(WORK);
        model::suspend_to_ram();
        // Registers that came back as zero would look like an overflow's worth of events.
        assert!(
            (WORK / 2..100 * WORK).contains(&cpu.count()),
            "{}",
            cpu.count()
        );
        let before = cpu.count();
        assert_works_on(0, &task);
        assert!(cpu.count() - before >= WORK / 2);
        // On a hybrid, that is of another kind.
        os::pin(os::cpu_count() - 1);
        let other = Pmu::ours().instructions().every(PERIOD).open();
        other.enable();
        assert_works_on(os::cpu_count() - 1, &other);
        assert_works_on(1, &task);
    }
);
