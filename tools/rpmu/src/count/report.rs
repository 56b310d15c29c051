// SPDX-License-Identifier: GPL-2.0

//! How a count compares with its baseline.

use super::baseline::Count;
use crate::table;
use serde::Serialize;
use std::cmp::Reverse;

const FUNCTIONS_SHOWN: usize = 10;

/// A function that runs more instructions than it did.
#[derive(Serialize)]
struct Growth<'a> {
    name: &'a str,
    instructions: u64,
    baseline: u64,
}

#[derive(Serialize)]
pub struct Report<'a> {
    instructions: u64,
    baseline: Option<u64>,
    pub grown: bool,
    name: Option<&'a str>,
    /// By how much they have grown. `None` unless both counts have functions.
    grown_functions: Option<Vec<Growth<'a>>>,
}

fn grown_functions<'a>(count: &'a Count, baseline: &Count) -> Option<Vec<Growth<'a>>> {
    let growth = |(name, &instructions): (&'a String, &u64)| {
        let baseline = baseline.functions.get(name).copied().unwrap_or(0);
        (instructions > baseline).then_some(Growth {
            name,
            instructions,
            baseline,
        })
    };
    let mut all = Vec::from_iter(count.functions.iter().filter_map(growth));
    all.sort_by_key(|own| Reverse(own.instructions - own.baseline));
    (!count.functions.is_empty() && !baseline.functions.is_empty()).then_some(all)
}

impl<'a> Report<'a> {
    pub fn new(
        name: Option<&'a str>,
        count: &'a Count,
        baseline: Option<&Count>,
        tolerance: f64,
    ) -> Self {
        let has_grown = |&Count { instructions, .. }: &Count| {
            count.instructions.saturating_sub(instructions) as f64
                > instructions as f64 * tolerance / 100.0
        };
        Self {
            instructions: count.instructions,
            baseline: baseline.map(|own| own.instructions),
            grown: baseline.is_some_and(has_grown),
            name,
            grown_functions: baseline.and_then(|own| grown_functions(count, own)),
        }
    }

    pub fn text(&self) -> String {
        let comparison = self.baseline.map_or(String::new(), |baseline| {
            let difference = self.instructions.abs_diff(baseline);
            let percent = 100.0 * difference as f64 / baseline as f64;
            let which = if self.instructions > baseline {
                "more"
            } else {
                "fewer"
            };
            match difference {
                0 => ", as in the baseline".to_owned(),
                _ => {
                    format!(", {difference} {which} than the baseline's {baseline} ({percent:.2}%)")
                }
            }
        });
        let name = self.name.map_or(String::new(), |name| format!("{name}: "));
        format!("{name}{} instructions{comparison}\n", self.instructions)
    }

    /// What to tell the user of a count that has grown.
    pub fn warning(&self) -> String {
        let of = self
            .name
            .map_or(String::new(), |name| format!(" of {name}"));
        let advice = format!(
            "the count{of} has grown past the baseline; if that is intended, run again with --update"
        );
        let functions = self.grown_functions.as_deref().unwrap_or_default();
        if functions.is_empty() {
            return advice;
        }
        let row = |own: &Growth| {
            let more = format!("+{}", own.instructions - own.baseline);
            vec![more, own.instructions.to_string(), own.name.to_owned()]
        };
        let mut rows = vec![["Growth", "Now", "Function"].map(String::from).to_vec()];
        rows.extend(functions.iter().take(FUNCTIONS_SHOWN).map(row));
        let rest = match functions.len().saturating_sub(FUNCTIONS_SHOWN) {
            0 => String::new(),
            more => format!("and {more} more, which --json lists"),
        };
        let table = table::text(&rows, |column| column < 2);
        format!("{advice}\n{table}{rest}").trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(instructions: u64, functions: &[(&str, u64)]) -> Count {
        let functions = functions.iter().map(|&(name, n)| (name.to_owned(), n));
        Count {
            instructions,
            functions: functions.collect(),
        }
    }

    #[test]
    fn only_growth_beyond_the_tolerance_fails() {
        let baseline = count(1000, &[]);
        for (now, tolerance, grown) in [
            (1000, 0.0, false),
            (1001, 0.0, true),
            (1, 0.0, false),
            (1010, 1.0, false),
            (1011, 1.0, true),
        ] {
            let now = count(now, &[]);
            let report = Report::new(None, &now, Some(&baseline), tolerance);
            assert_eq!(report.grown, grown, "{now:?}");
        }
        assert_eq!(
            Report::new(None, &count(990, &[]), Some(&baseline), 0.0).text(),
            "990 instructions, 10 fewer than the baseline's 1000 (1.00%)\n"
        );
    }

    #[test]
    fn the_function_that_has_grown_most_comes_first_and_a_bare_baseline_blames_none() {
        let before = count(60, &[("a", 10), ("fewer", 30), ("same", 20)]);
        let now = count(140, &[("a", 15), ("fewer", 5), ("new", 100), ("same", 20)]);
        let warning = Report::new(None, &now, Some(&before), 0.0).warning();
        let words = Vec::from_iter(warning.lines().skip(2).flat_map(str::split_whitespace));
        assert_eq!(words, ["+100", "100", "new", "+5", "15", "a"]);
        let warning = Report::new(None, &now, Some(&count(60, &[])), 0.0).warning();
        assert_eq!(warning.lines().count(), 1);
    }
}
