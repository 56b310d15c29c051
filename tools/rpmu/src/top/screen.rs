// SPDX-License-Identifier: GPL-2.0

//! How `rpmu top` draws its sections.

use super::sections::{Entry, Section};
use crate::traffic::status::Status;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize};
use ratatui::symbols::block;
use ratatui::text::Line;
use ratatui::widgets::{Cell, Row, Table};
use ratatui::Frame;
use std::time::Duration;

const NUMBER_WIDTH: u16 = 8;
/// A screen narrower than this has no room for bars, and one narrower than the next for numbers.
const WIDE: u16 = 64;
const NARROW: u16 = 40;

pub struct Screen {
    pub interval: Duration,
    hides_links: bool,
    pub sections: Vec<Section>,
}

/// A bar for a share, in eighths of a cell.
fn bar(share: f64, width: u16) -> Line<'static> {
    const ENDS: [&str; 8] = [
        "",
        block::ONE_EIGHTH,
        block::ONE_QUARTER,
        block::THREE_EIGHTHS,
        block::HALF,
        block::FIVE_EIGHTHS,
        block::THREE_QUARTERS,
        block::SEVEN_EIGHTHS,
    ];
    let eighths = (share.clamp(0.0, 1.0) * f64::from(width) * 8.0).round() as usize;
    let colour = match share {
        ..0.5 => Color::Green,
        ..0.8 => Color::Yellow,
        _ => Color::Red,
    };
    Line::from(block::FULL.repeat(eighths / 8) + ENDS[eighths % 8]).fg(colour)
}

/// Deals `height` lines out to sections that want so many, in turn.
fn deal(wanted: &[usize], height: u16) -> Vec<u16> {
    let rounds = 0..wanted.iter().copied().max().unwrap_or(0);
    let turns =
        rounds.flat_map(|round| (0..wanted.len()).filter(move |&section| wanted[section] > round));
    let mut heights = vec![0; wanted.len()];
    turns
        .take(height.into())
        .for_each(|section| heights[section] += 1);
    heights
}

impl Section {
    fn draw(&self, frame: &mut Frame<'_>, area: Rect) {
        let shown = self
            .entries
            .len()
            .min(usize::from(area.height).saturating_sub(1));
        let number_width = if area.width < NARROW { 0 } else { NUMBER_WIDTH };
        let bar_width = if area.width < WIDE { 0 } else { area.width / 6 };
        let right = |text: String| Cell::from(Line::from(text).right_aligned());
        let row = |entry: &Entry| {
            let [first, second] = entry.rates.map(|rate| {
                right(rate.map_or("-".to_owned(), |rate| format!("{:.2}", rate / 1e9)))
            });
            let percent = entry
                .utilisation
                .map_or("-".to_owned(), |share| format!("{:.0}%", 100.0 * share));
            // First, so that no screen is too narrow for it.
            let status = (entry.status != Status::Ok)
                .then(|| format!("[{}] ", entry.status.name()).yellow());
            let name = Line::from_iter(status.into_iter().chain([entry.name.clone().into()]));
            Row::new([
                name.into(),
                first,
                second,
                right(percent),
                bar(entry.utilisation.unwrap_or(0.0), bar_width).into(),
            ])
        };
        let title = match self.entries.len() {
            all if all > shown => format!("{} ({shown} of {all})", self.title),
            _ => self.title.to_owned(),
        };
        let [first, second] = self.columns.map(|column| right(column.to_owned()));
        let header = Row::new([title.into(), first, second, right("Used".to_owned())]).reversed();
        let widths = [number_width, number_width, 5, bar_width].map(Constraint::Length);
        let table = Table::new(
            self.entries[..shown].iter().map(row),
            [Constraint::Fill(1)].into_iter().chain(widths),
        );
        frame.render_widget(table.header(header), area);
    }
}

impl Screen {
    pub fn new(interval: Duration, hides_links: bool) -> Self {
        Self {
            interval,
            hides_links,
            sections: Vec::new(),
        }
    }

    pub fn draw(&self, frame: &mut Frame<'_>) {
        let [head, body] =
            Layout::vertical([Constraint::Length(1), Constraint::Fill(1)]).areas(frame.area());
        let note = match self.sections.is_empty() {
            true => "  measuring",
            false if self.hides_links => "  no UPI link is visible",
            false => "",
        };
        let title = format!(
            "rpmu top  q quits  GB/s over {} s{note}",
            self.interval.as_secs_f64()
        );
        frame.render_widget(title.bold(), head);

        let wanted: Vec<_> = self
            .sections
            .iter()
            .map(|section| section.entries.len() + 1)
            .collect();
        let areas = Layout::vertical(
            deal(&wanted, body.height)
                .into_iter()
                .map(Constraint::Length),
        )
        .split(body);
        for (section, &area) in self.sections.iter().zip(areas.iter()) {
            section.draw(frame, area);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ratatui::{backend::TestBackend, Terminal};

    #[test]
    fn a_short_section_leaves_its_lines_to_the_others() {
        assert_eq!(deal(&[3, 20, 40], 23), [3, 10, 10]);
        assert_eq!(deal(&[3, 5, 4], 100), [3, 5, 4]);
        assert_eq!(deal(&[3, 5, 4], 2), [1, 1, 0]);
    }

    #[test]
    fn a_bar_is_as_long_as_its_share_and_stays_in_its_column() {
        assert_eq!(
            [0.0, 0.45, 7.0].map(|share| bar(share, 10).to_string()),
            ["", "████▌", "██████████"]
        );
    }

    #[test]
    fn any_size_of_screen_will_do() {
        let entry = |_| Entry {
            name: "名前".repeat(40),
            rates: [Some(1e30), None],
            utilisation: Some(1e9),
            status: Status::Multiplexed,
        };
        let section = |_| Section {
            title: "Title",
            columns: ["A", "B"],
            entries: (0..9).map(entry).collect(),
        };
        let screen = Screen {
            sections: (0..3).map(section).collect(),
            ..Screen::new(Duration::ZERO, false)
        };
        for (width, height) in (0..90)
            .step_by(3)
            .flat_map(|width| [0, 1, 2, 7, 50].map(|height| (width, height)))
        {
            let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
            terminal.draw(|frame| screen.draw(frame)).unwrap();
            let cells = terminal.backend().buffer().content();
            let text: String = cells.iter().map(|cell| cell.symbol()).collect();
            assert!(
                text.contains("[multiplexed]") || width < 24 || height < 7,
                "{text}"
            );
        }
    }
}
