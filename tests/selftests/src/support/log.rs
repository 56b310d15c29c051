// SPDX-License-Identifier: GPL-2.0

//! The kernel's log.

use super::{model, os};
use rpmu_abi::kmsg::{Kmsg, Message};
use std::time::Duration;

const UNKNOWN_NMI: &str = "NMI received";
const ANNOUNCEMENT: &str = "selftest: the next unknown NMI is intended";

/// What the kernel says when a CPU has stood still, as any can in an emulator.
const SLOWNESS: [&str; 7] = [
    "took too long",
    "nmi_check_duration:",
    "hrtimer: interrupt took",
    "sched: RT throttling activated",
    "sched: DL replenish lagged",
    "hogged CPU for",
    "clocksource: Watchdog",
];

/// Reads what is logged from now on.
pub struct Log {
    kmsg: Kmsg,
    overdue_at_start: u64,
}

impl Log {
    pub fn start() -> Self {
        Self {
            kmsg: Kmsg::from_now().unwrap(),
            overdue_at_start: model::overdue_nmis(),
        }
    }

    /// The new messages, less those that only tell of a slow host.
    fn messages(&mut self) -> Vec<Message> {
        let mut messages = self.kmsg.take().unwrap();
        messages.retain(|message| !SLOWNESS.iter().any(|text| message.text.contains(text)));
        messages
    }

    pub fn lines(&mut self) -> Vec<String> {
        self.messages()
            .into_iter()
            .map(|message| message.text)
            .collect()
    }

    /// If an NMI has gone unclaimed since the last look, how long after [`announce_unknown_nmi`].
    pub fn unknown_nmi_delay(&mut self) -> Option<Duration> {
        let messages = self.messages();
        let time = |text| Some(messages.iter().find(|own| own.text.contains(text))?.time);
        Some(time(UNKNOWN_NMI)? - time(ANNOUNCEMENT).unwrap())
    }

    /// Asserts that every NMI since the start has been claimed, unless the host has held it up.
    pub fn expect_no_unknown_nmi(mut self) {
        // The model judges an interrupt when the CPU next halts.
        os::sleep_ms(20);
        let mut unknown = self.lines();
        unknown.retain(|line| line.contains(UNKNOWN_NMI));
        let overdue = model::overdue_nmis() - self.overdue_at_start;
        assert!(
            unknown.len() as u64 <= overdue,
            "{overdue} overdue, but {unknown:?}"
        );
    }

    /// The new lines from the driver.
    pub fn driver_lines(&mut self) -> Vec<String> {
        self.lines()
            .into_iter()
            .filter(|line| line.starts_with("rpmu: "))
            .collect()
    }

    /// Waits for a new line of the driver's with `text` in it, since some are logged by deferred work.
    /// Asserts that there is just one, and returns the others.
    #[track_caller]
    pub fn expect_once(&mut self, text: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for _ in 0..500 {
            lines.extend(self.driver_lines());
            if lines.iter().any(|line| line.contains(text)) {
                break;
            }
            os::sleep_ms(10);
        }
        let (found, others): (Vec<_>, _) = lines.into_iter().partition(|line| line.contains(text));
        assert_eq!(found.len(), 1, "{text:?} in {found:?} and {others:?}");
        others
    }
}

/// Waits until the kernel would log so many more unknown NMIs, and one that is not intended. It logs
/// ten in five seconds.
pub fn make_room_for_unknown_nmis(count: usize) {
    const BURST: usize = 10;
    /// With a margin, since the limit goes by jiffies.
    const INTERVAL: Duration = Duration::from_millis(5200);
    let messages = Kmsg::from_start().unwrap().take().unwrap();
    let mut unknown = messages
        .iter()
        .rev()
        .filter(|message| message.text.contains(UNKNOWN_NMI));
    if let (Some(in_the_way), Some(latest)) = (unknown.nth(BURST - 1 - count), messages.last()) {
        std::thread::sleep((in_the_way.time + INTERVAL).saturating_sub(latest.time));
    }
}

/// Tells whoever reads the console that the next unknown NMI is the test's doing.
pub fn announce_unknown_nmi() {
    os::write("/dev/kmsg", &format!("{ANNOUNCEMENT}\n"));
}

/// Tells whoever reads the console that so many of this test's unknown NMIs are the host's doing.
pub fn report_overdue_nmis(count: u64) {
    if count != 0 && os::is_root() {
        os::write("/dev/kmsg", &format!("selftest: overdue NMIs: {count}\n"));
    }
}
