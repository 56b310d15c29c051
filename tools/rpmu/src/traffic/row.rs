// SPDX-License-Identifier: GPL-2.0

//! How a row's figures come from counts.

use super::meter::Reading;
use super::status::Status;
use super::subject::Subject;
use super::topic::{Topic, Unit};
use crate::host::devices::Speed;
use crate::host::wiring::{End, State};
use anyhow::Result;
use std::path::PathBuf;

/// An event of a meter, times a factor.
#[derive(Clone, Copy)]
pub struct Term {
    pub meter: usize,
    pub event: usize,
    pub factor: f64,
}

impl Term {
    pub fn times(self, factor: f64) -> Self {
        Self {
            factor: self.factor * factor,
            ..self
        }
    }
}

/// The recipe for a cell.
#[derive(Clone)]
pub enum Figure {
    Unknown,
    Bytes(Vec<Term>),
    /// The rate of a sum over that of another.
    Ratio(Vec<Term>, Vec<Term>),
    /// The rate of a sum over the capacity of the row's PCIe link.
    OfLink(Vec<Term>),
    /// The same over a capacity that does not change.
    OfCapacity(Vec<Term>, f64),
    /// The nanoseconds for which each request stays in a queue that is counted at every tick of a clock.
    Latency {
        occupancy: Vec<Term>,
        requests: Vec<Term>,
        clock: Term,
    },
}

/// A cell. For a share or a latency, both are that.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Value {
    pub amount: f64,
    pub rate: f64,
}

impl Value {
    pub fn both(value: f64) -> Self {
        Self {
            amount: value,
            rate: value,
        }
    }
}

impl std::ops::Add for Value {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            amount: self.amount + other.amount,
            rate: self.rate + other.rate,
        }
    }
}

/// A row's figures for some stretch of time.
#[derive(Clone)]
pub struct Sample {
    pub subject: Subject,
    pub status: Status,
    /// One for each column.
    pub values: Vec<Option<Value>>,
    /// The share of the time for which the counters ran.
    pub share: f64,
    /// That time, if they were read.
    pub seconds: Option<f64>,
    pub speed: Option<Speed>,
}

impl Sample {
    fn rates<'a>(&'a self, topic: &'a Topic, unit: Unit) -> impl Iterator<Item = f64> + 'a {
        let cells = topic.columns.iter().zip(&self.values);
        cells.filter_map(move |(column, value)| Some(value.filter(|_| column.unit == unit)?.rate))
    }

    pub fn rate_of(&self, topic: &Topic, key: &str) -> Option<f64> {
        let column = topic.columns.iter().position(|column| column.key == key)?;
        Some(self.values[column]?.rate)
    }

    /// Bytes per second, in all directions.
    pub fn traffic(&self, topic: &Topic) -> Option<f64> {
        let sum = || {
            self.rates(topic, Unit::Bytes)
                .reduce(|sum, rate| sum + rate)
        };
        self.rates(topic, Unit::AllBytes).next().or_else(sum)
    }

    /// That of its fuller direction.
    pub fn utilisation(&self, topic: &Topic) -> Option<f64> {
        self.rates(topic, Unit::Utilisation).reduce(f64::max)
    }
}

pub struct Row {
    pub subject: Subject,
    /// Unless the counting itself goes wrong.
    pub status: Status,
    /// Without this meter, the row has no figure at all. For a link, its first event is the data sent.
    pub own: Option<usize>,
    pub figures: Vec<Figure>,
    /// A clock that runs whenever the row's counters work.
    pub clock: Option<Term>,
    /// It may be about nothing, and is left out until it has counted something.
    pub is_doubtful: bool,
    /// Over more seconds than this, the driver loses count.
    pub longest: f64,
    /// The directory of its root port, and that port's speed at the last look.
    pub link: Option<(PathBuf, Option<Speed>)>,
}

impl Row {
    pub fn new(subject: Subject, status: Status, own: Option<usize>, figures: Vec<Figure>) -> Self {
        Self {
            subject,
            status,
            own,
            figures,
            clock: None,
            is_doubtful: false,
            longest: f64::INFINITY,
            link: None,
        }
    }

    /// A link that saves power changes its speed. The higher one never makes it seem fuller than it is.
    fn speed(&mut self) -> Option<Speed> {
        let (port, last) = self.link.as_mut()?;
        let now = Speed::read(port);
        let both = [std::mem::replace(last, now), now].into_iter().flatten();
        both.max_by(|a, b| a.bytes_per_second().total_cmp(&b.bytes_per_second()))
    }

    /// Whether the row's UPI link is down. Traffic counts for more than what its status register says.
    fn is_down(&mut self, has_traffic: bool) -> bool {
        let Subject::Link(link) = &mut self.subject else {
            return false;
        };
        if has_traffic && link.state == State::Down {
            (link.state, link.peer, link.file) = (State::Up, None, None);
            self.status = self.status.max(Status::Unmapped);
        } else if !has_traffic
            && link
                .file
                .as_deref()
                .is_some_and(|file| matches!(End::read(file), Ok(None)))
        {
            link.state = State::Down;
        }
        link.state == State::Down
    }

    /// `None` while the row is left out. Unless the report `has_rates`, an imprecise time costs only
    /// the shares.
    pub fn sample(
        &mut self,
        readings: &[Result<Reading, Status>],
        has_rates: bool,
    ) -> Option<Sample> {
        let speed = self.speed();
        let is_sending = |own: usize| readings[own].as_ref().is_ok_and(|own| own.counts[0] > 0.0);
        let is_down = self.is_down(self.own.is_some_and(is_sending));
        let own = match self.own {
            _ if is_down => Err(Status::Down),
            None => Err(self.status),
            Some(own) => readings[own].as_ref().map_err(|&status| status),
        };
        let mut sample = Sample {
            subject: self.subject.clone(),
            status: own.err().unwrap_or(self.status),
            values: vec![None; self.figures.len()],
            share: own.map_or(0.0, |own| own.share),
            seconds: own.ok().map(|own| own.seconds),
            speed,
        };
        if let Ok(own) = own {
            if own.seconds > self.longest {
                sample.status = sample.status.max(Status::Suspect);
            }
            if self
                .clock
                .is_some_and(|clock| own.counts[clock.event] == 0.0)
            {
                sample.status = sample.status.max(Status::Silent);
            }
            for (cell, figure) in self.figures.iter().enumerate() {
                sample.values[cell] = sample.work_out(figure, readings, has_rates);
            }
        }
        self.is_doubtful &= sample
            .values
            .iter()
            .flatten()
            .all(|value| value.amount == 0.0);
        (!self.is_doubtful).then_some(sample)
    }
}

type Finish = Box<dyn FnMut(&mut Vec<Sample>) -> Result<()>>;

pub struct Table {
    pub topic: &'static Topic,
    pub rows: Vec<Row>,
    /// Does to a report what takes more than one row.
    pub finish: Finish,
}

impl Table {
    pub fn new(topic: &'static Topic, rows: Vec<Row>) -> Self {
        Self::with(topic, rows, |_| Ok(()))
    }

    pub fn with(
        topic: &'static Topic,
        rows: Vec<Row>,
        finish: impl FnMut(&mut Vec<Sample>) -> Result<()> + 'static,
    ) -> Self {
        Self {
            topic,
            rows,
            finish: Box::new(finish),
        }
    }
}

impl Sample {
    /// The value of a sum, and whether its rate is precise. Its meters bear on the status.
    fn sum(
        &mut self,
        terms: &[Term],
        readings: &[Result<Reading, Status>],
    ) -> Option<(Value, bool)> {
        let (mut sum, mut is_precise) = (Value::both(0.0), true);
        for term in terms {
            let Ok(reading) = &readings[term.meter] else {
                self.status = self.status.max(Status::Partial);
                return None;
            };
            let amount = reading.counts[term.event] * term.factor;
            sum = sum
                + Value {
                    amount,
                    rate: amount / reading.seconds,
                };
            is_precise &= reading.is_precise;
            (self.status, self.share) = (
                self.status.max(reading.status),
                self.share.min(reading.share),
            );
        }
        Some((sum, is_precise))
    }

    fn work_out(
        &mut self,
        figure: &Figure,
        readings: &[Result<Reading, Status>],
        has_rates: bool,
    ) -> Option<Value> {
        let ((value, is_precise), whole) = match figure {
            Figure::Unknown => return None,
            Figure::Bytes(terms) => (self.sum(terms, readings)?, None),
            Figure::OfLink(terms) => (
                self.sum(terms, readings)?,
                Some(self.speed?.bytes_per_second()),
            ),
            Figure::OfCapacity(terms, capacity) => (self.sum(terms, readings)?, Some(*capacity)),
            Figure::Ratio(terms, clock) => {
                let ((used, is_precise), (ticks, is_clock_precise)) =
                    (self.sum(terms, readings)?, self.sum(clock, readings)?);
                ((used, is_precise && is_clock_precise), Some(ticks.rate))
            }
            // The clock is in a group with some of the others.
            Figure::Latency {
                occupancy,
                requests,
                clock,
            } => {
                let gigahertz = self.sum(&[*clock], readings)?.0.rate / 1e9;
                let requests = self.sum(requests, readings)?.0;
                (
                    self.sum(occupancy, readings)?,
                    Some(requests.rate * gigahertz),
                )
            }
        };
        if !is_precise && has_rates {
            self.status = self.status.max(Status::Imprecise);
        }
        let Some(whole) = whole else {
            return Some(value);
        };
        let share = value.rate / whole;
        (share.is_finite() && (is_precise || has_rates)).then_some(Value::both(share))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(count: f64, seconds: f64, is_precise: bool) -> Result<Reading, Status> {
        Ok(Reading {
            counts: vec![count],
            seconds,
            is_precise,
            share: 1.0,
            status: Status::Ok,
        })
    }

    /// Meter 0's bytes, and its ratio to meter 1.
    fn sample(readings: &[Result<Reading, Status>], has_rates: bool) -> (Status, Vec<Option<f64>>) {
        let [own, clock] = [0, 1].map(|meter| Term {
            meter,
            event: 0,
            factor: 2.0,
        });
        let figures = vec![
            Figure::Bytes(vec![own]),
            Figure::Ratio(vec![own], vec![clock]),
        ];
        let mut row = Row::new(Subject::Total { socket: 0 }, Status::Ok, Some(0), figures);
        let sample = row.sample(readings, has_rates).unwrap();
        (
            sample.status,
            sample
                .values
                .iter()
                .map(|value| Some((*value)?.rate))
                .collect(),
        )
    }

    #[test]
    fn each_count_is_divided_by_its_own_time() {
        let readings = [reading(10.0, 0.5, true), reading(160.0, 2.0, true)];
        assert_eq!(
            sample(&readings, true),
            (Status::Ok, vec![Some(40.0), Some(0.25)])
        );
    }

    #[test]
    fn a_figure_in_doubt_is_flagged_or_left_out() {
        let readings = [reading(10.0, 0.5, true), reading(160.0, 2.0, false)];
        assert_eq!(
            sample(&readings, true),
            (Status::Imprecise, vec![Some(40.0), Some(0.25)])
        );
        assert_eq!(
            sample(&readings, false),
            (Status::Ok, vec![Some(40.0), None])
        );
        let readings = [reading(10.0, 0.5, true), Err(Status::Starved)];
        assert_eq!(
            sample(&readings, true),
            (Status::Partial, vec![Some(40.0), None])
        );
        let readings = [Err(Status::Starved), reading(10.0, 0.5, true)];
        assert_eq!(sample(&readings, true), (Status::Starved, vec![None, None]));
    }

    #[test]
    fn a_clock_that_stands_still_gives_no_ratio() {
        let readings = [reading(0.0, 1.0, true), reading(0.0, 1.0, true)];
        assert_eq!(sample(&readings, true).1, [Some(0.0), None]);
    }
}
