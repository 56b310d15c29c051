// SPDX-License-Identifier: GPL-2.0

//! `rpmu top`

mod screen;

use crate::host::{devices::lspci_names, wiring::Wiring, Sysfs};
use crate::traffic::{memory, pcie, upi, xgmi, Meters, Session};
use crate::workload::{Signals, Workload};
use anyhow::{ensure, Result};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::DefaultTerminal;
use screen::Screen;
use std::io::{self, IsTerminal};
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
                screen.update(session.report(true)?.tables);
                due = session.next(screen.interval)?;
                break;
            }
        }
    }
}

pub fn run(sysfs: &Sysfs, interval_ms: u32) -> Result<ExitCode> {
    let wiring = Wiring::of_server(sysfs)?;
    ensure!(
        io::stdout().is_terminal() && io::stdin().is_terminal(),
        "top needs a terminal; for a file or a pipe there is rpmu iostat"
    );
    let names = lspci_names(sysfs);
    let planner = |wiring: &Wiring, meters: &mut Meters<'_>| {
        let links = (!wiring.upi.is_empty())
            .then(|| upi::rows(wiring, meters))
            .transpose()?;
        let ports = (!wiring.iio.is_empty())
            .then(|| pcie::rows(wiring, meters, &[], &names))
            .transpose()?;
        let fabric = xgmi::obstacle(wiring)
            .is_none()
            .then(|| xgmi::rows(wiring, meters))
            .transpose()?;
        let memory = memory::obstacle(wiring)
            .is_none()
            .then(|| memory::rows(wiring, meters))
            .transpose()?;
        let tables = [links, ports, fabric, memory].map(Option::unwrap_or_default);
        ensure!(
            tables.iter().any(|rows| !rows.is_empty()),
            "{}",
            memory::obstacle(wiring).unwrap_or("there is nothing to measure")
        );
        Ok(tables.into())
    };
    let signals = Signals::hold()?;
    let mut session = Session::start(sysfs, &wiring, &planner)?;
    let workload = match signals.start(&[], false) {
        Ok(workload) => workload,
        Err(status) => return Ok(status),
    };
    let hides_links =
        wiring.zen.is_none() && wiring.upi.is_empty() && wiring.placement.sockets.count > 1;
    let screen = Screen::new(Duration::from_millis(interval_ms.into()), hides_links);

    let terminal = ratatui::try_init().map_err(Into::into);
    let result =
        terminal.and_then(|mut terminal| show(&mut terminal, &mut session, &workload, screen));
    ratatui::try_restore()?;
    result
}
