// SPDX-License-Identifier: GPL-2.0

//! `rpmu top`

// Each of these uses only those above it.
mod sections;

mod screen;

use crate::cli::TableName;
use crate::host::{wiring::Wiring, Sysfs};
use crate::output::warn;
use crate::traffic::{tables::Tables, tasks::By, Meters, Session};
use crate::workload::{Signals, Workload};
use anyhow::{ensure, Result};
use nix::poll::{poll, PollFd, PollFlags, PollTimeout};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::DefaultTerminal;
use screen::Screen;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// How long a signal may wait while the keyboard is watched.
const GLANCE: Duration = Duration::from_millis(100);

/// The first figures come this soon, whatever the interval.
const FIRST_INTERVAL: Duration = Duration::from_millis(250);

fn is_quit(key: KeyEvent) -> bool {
    match key.code {
        KeyCode::Char('c') => key.modifiers.contains(KeyModifiers::CONTROL),
        code => matches!(code, KeyCode::Char('q' | 'Q') | KeyCode::Esc),
    }
}

fn show(
    terminal: &mut DefaultTerminal,
    session: &mut Session<'_>,
    workload: &Workload,
    mut screen: Screen,
) -> Result<ExitCode> {
    let mut due = session.next(screen.interval.min(FIRST_INTERVAL))?;
    loop {
        terminal.draw(|frame| screen.draw(frame))?;
        // Until there is something new to draw.
        loop {
            let now = Instant::now();
            if let Some(status) = workload.wait(Some(now))? {
                return Ok(status);
            }
            if event::poll(due.saturating_duration_since(now).min(GLANCE))? {
                match event::read()? {
                    Event::Key(key) if is_quit(key) => return Ok(ExitCode::SUCCESS),
                    _ => break,
                }
            }
            if Instant::now() >= due {
                screen.sections = sections::of(&session.report(true)?);
                due = session.next(screen.interval)?;
                break;
            }
        }
    }
}

/// Ends the process once the terminal has gone. No signal may say so, and crossterm would read from it for ever.
fn exit_at_hangup() {
    std::thread::spawn(|| {
        let input = io::stdin();
        // A hangup is reported whatever is asked for.
        while poll(
            &mut [PollFd::new(input.as_fd(), PollFlags::empty())],
            PollTimeout::NONE,
        )
        .is_err()
        {}
        std::process::exit(128 + libc::SIGHUP);
    });
}

pub fn run(sysfs: &Sysfs, interval_ms: u32, has_processes: bool) -> Result<ExitCode> {
    let wiring = Wiring::of_server(sysfs)?;
    ensure!(
        io::stdout().is_terminal() && io::stdin().is_terminal(),
        "top needs a terminal; for a file or a pipe there is rpmu iostat"
    );
    let signals = Signals::hold()?;
    let mut wanted = vec![
        TableName::Upi,
        TableName::Xgmi,
        TableName::Memory,
        TableName::Pcie,
    ];
    wanted.extend(has_processes.then_some(TableName::Processes));
    let tables = Tables::new(sysfs, &wiring, &wanted, false, By::Process)?;
    let planner = |wiring: &Wiring, meters: &mut Meters<'_>| tables.plan(wiring, meters);
    let mut session = Session::start(sysfs, &wiring, &planner)?;
    let workload = match signals.start(&[], false) {
        Ok(workload) => workload,
        Err(status) => return Ok(status),
    };
    let hides_links =
        wiring.zen.is_none() && wiring.upi.is_empty() && wiring.placement.sockets.count > 1;
    let screen = Screen::new(Duration::from_millis(interval_ms.into()), hides_links);

    exit_at_hangup();
    let terminal = ratatui::try_init().map_err(Into::into);
    let result =
        terminal.and_then(|mut terminal| show(&mut terminal, &mut session, &workload, screen));
    ratatui::try_restore()?;
    if let Some(why) = &tables.no_tasks {
        warn(format_args!("processes were left out: {why:#}"));
    }
    result
}
