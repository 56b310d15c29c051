// SPDX-License-Identifier: GPL-2.0

//! `rpmu top`, in tmux.

use crate::support::{command, prelude::*, uncore};
use std::time::Instant;

/// A shell that has started `rpmu top`.
struct Terminal {
    socket: String,
}

impl Terminal {
    fn open(columns: u16, lines: u16) -> Self {
        uncore::need();
        model::need();
        require(uncore::functions("0a54").len() == 2, "two drives");
        ["rpmu", "tmux"].into_iter().for_each(command::need);
        let this = Self {
            socket: format!("/tmp/rpmu-selftest-{}.tmux", std::process::id()),
        };
        let script = "modes=$(stty -g); echo before; rpmu top -I 200; echo status $?; \
                      [ $modes = $(stty -g) ] && echo restored; read line";
        let (columns, lines) = (columns.to_string(), lines.to_string());
        this.tmux(&[
            "new-session",
            "-d",
            "-x",
            &columns,
            "-y",
            &lines,
            "sh",
            "-c",
            script,
        ]);
        this
    }

    fn tmux(&self, words: &[&str]) -> String {
        os::run(
            &[
                &["tmux", "-u", "-f", "/dev/null", "-S", &self.socket],
                words,
            ]
            .concat(),
        )
    }

    /// The screen, once it is as wanted.
    #[track_caller]
    fn until(&self, is_wanted: impl Fn(&str) -> bool) -> String {
        let start = Instant::now();
        loop {
            let screen = self.tmux(&["capture-pane", "-p"]);
            if is_wanted(&screen) {
                return screen;
            }
            assert!(
                start.elapsed() < os::PATIENCE,
                "the screen stays at:\n{screen}"
            );
            os::sleep_ms(100);
        }
    }

    fn resize(&self, columns: u16, lines: u16) {
        self.tmux(&[
            "resize-window",
            "-x",
            &columns.to_string(),
            "-y",
            &lines.to_string(),
        ]);
    }

    fn assert_restored(&self) {
        let screen = self.until(|screen| screen.contains("restored"));
        assert_eq!(screen.trim_end(), "before\nstatus 0\nrestored");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
        _ = std::fs::remove_file(&self.socket);
    }
}

/// Whether it has all five sections, and no row has a status.
fn is_whole(screen: &str) -> bool {
    let has_status = |line: &str| line.starts_with('[');
    [
        "Sockets",
        "UPI links",
        "Memory",
        "PCIe devices",
        "Processes",
    ]
    .iter()
    .all(|title| screen.contains(title))
        && !screen.lines().any(has_status)
}

tests!(
    fn top_shows_the_busiest_first_with_bars_and_names() {
        let terminal = Terminal::open(110, 140);
        let screen = terminal.until(|screen| is_whole(screen) && screen.contains("Mellanox"));
        note(screen.trim_end());
        let links = screen
            .lines()
            .skip_while(|line| !line.starts_with("UPI links"))
            .skip(1);
        let links = links.take_while(|line| line.starts_with('S')).map(|line| {
            // S0 link 1 -> S1 link 0   1.20   2.00   6% BAR
            let words: Vec<_> = line.split_whitespace().collect();
            let truth = |at: usize| {
                uncore::link_rate(
                    words[at][1..].parse().unwrap(),
                    words[at + 2].parse().unwrap(),
                    Flow::Data,
                )
            };
            for (word, truth) in [(words[7], truth(0)), (words[8], truth(4))] {
                assert_near!(word.parse::<f64>().unwrap() * 1e9, truth, truth / 40);
            }
            assert!(words[10].starts_with('█'), "{line}");
            truth(0).max(truth(4)) as f64
        });
        let links: Vec<_> = links.collect();
        let socket = screen
            .lines()
            .find(|line| line.starts_with("Socket 0, 10% remote"));
        let reads: f64 = socket
            .unwrap()
            .split_whitespace()
            .nth(4)
            .unwrap()
            .parse()
            .unwrap();
        let truth: u64 = uncore::memory_rates(0, Flow::MemoryRead).iter().sum();
        assert_near!(reads * 1e9, truth, truth / 40);
        assert!(
            links.len() >= 4 && links.is_sorted_by(|a, b| a * 1.15 >= *b),
            "{links:?}"
        );
        // The last socket's memory is the fullest.
        let memory = screen
            .lines()
            .skip_while(|line| !line.starts_with("Memory"))
            .nth(1)
            .unwrap();
        let last = uncore::dies() as u64 - 1;
        let [reads, writes, capacity] = [Flow::MemoryRead, Flow::MemoryWrite, Flow::Capacity]
            .map(|flow| uncore::memory_rates(last, flow));
        let (channel, words) = (reads.len() - 1, Vec::from_iter(memory.split_whitespace()));
        assert_eq!(words[..3].join(" "), format!("S{last} channel {channel}"));
        let truth = 100 * (reads[channel] + writes[channel]) / capacity[channel];
        assert_near!(
            words[5].trim_end_matches('%').parse::<u64>().unwrap(),
            truth,
            1
        );

        let reader = os::spawn(|| {
            os::set_name("reader");
            loop {
                workload::read_lines([0, 1_000_000]);
            }
        });
        let name = format!("{} reader", reader.0);
        terminal.until(|screen| {
            screen
                .lines()
                .skip_while(|line| !line.starts_with("Processes"))
                .nth(1)
                .is_some_and(|line| line.starts_with(&name))
        });
        reader.kill();
        terminal.tmux(&["send-keys", "q"]);
        terminal.assert_restored();
    }

    fn top_ends_when_its_terminal_goes_without_a_signal() {
        let terminal = Terminal::open(80, 24);
        terminal.tmux(&["respawn-pane", "-k", "exec setsid -w rpmu top -I 200"]);
        terminal.until(|screen| screen.contains("Sockets"));
        let is_running = || {
            let is_top = |pid: &String| {
                std::fs::read(format!("/proc/{pid}/cmdline"))
                    .is_ok_and(|own| own.starts_with(b"rpmu\0top"))
            };
            os::list("/proc").iter().any(is_top)
        };
        assert!(is_running());
        drop(terminal);
        os::wait_until("top has ended", || !is_running());
    }

    fn top_follows_a_terminal_that_is_small_and_is_resized() {
        let terminal = Terminal::open(30, 8);
        let is_small = |screen: &str| screen.contains("UPI links (1 of") && !screen.contains('█');
        terminal.until(is_small);
        terminal.resize(2, 1);
        terminal.resize(100, 80);
        terminal.until(|screen| {
            is_whole(screen) && screen.contains('█') && !screen.contains("UPI links (")
        });
        terminal.resize(30, 8);
        terminal.until(is_small);
        terminal.tmux(&["send-keys", "C-c"]);
        terminal.until(|screen| screen.contains("status 0\nrestored"));
    }

    fn a_signal_leaves_the_terminal_as_it_was() {
        let terminal = Terminal::open(80, 24);
        terminal.until(|screen| screen.contains("Sockets"));
        let shell = terminal.tmux(&["display-message", "-p", "#{pane_pid}"]);
        let top = os::read(format!("/proc/{0}/task/{0}/children", shell.trim()));
        // SAFETY: No preconditions.
        os::check(unsafe { libc::kill(top.parse().unwrap(), libc::SIGTERM) }).unwrap();
        terminal.assert_restored();
    }
);
