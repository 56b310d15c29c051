// SPDX-License-Identifier: GPL-2.0

//! Judges what the tests have printed.
//!
//! The first three commands print a line for each test: `pass`, `fail` or `skip`, a tab and a name.

mod call_graph;
mod guest;
mod manual;
mod nmi_path;
mod results;
mod stack;

use anyhow::{bail, Context, Result};
use results::Outcome;
use std::io::{stdin, Read};
use std::path::Path;
use std::process::ExitCode;

const USAGE: &str = "usage:
  rpmu-judge ktap PREFIX <OUTPUT              of a program that prints KTAP
  rpmu-judge cargo PREFIX <OUTPUT             of cargo test
  rpmu-judge guest OUTPUT CONSOLE N SUITE...  of a guest that was to run N KUnit tests and these suites
  rpmu-judge sum RESULTS...                   add up what those have printed
  rpmu-judge nmi-path MODULE                  print KTAP on what the NMI handler can reach
  rpmu-judge stack MODULE                     print KTAP on the stack that its deepest calls take
  rpmu-judge commands README XML...           print the commands of the manual that use the driver";

fn read(path: &str) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {path}"))
}

/// A console can hold any bytes.
fn text(path: &str) -> Result<String> {
    Ok(String::from_utf8_lossy(&read(path)?).into_owned())
}

fn input() -> Result<String> {
    let mut bytes = Vec::new();
    stdin().read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn list(outcomes: Vec<Outcome>) -> (String, bool) {
    (outcomes.iter().map(Outcome::line).collect(), true)
}

fn main() -> Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(String::as_str).collect();
    let (report, success) = match arguments[..] {
        ["ktap", prefix] => list(results::of_ktap(prefix, &input()?)),
        ["cargo", prefix] => list(results::of_cargo(prefix, &input()?)),
        ["guest", output, console, kunit, ref suites @ ..] => {
            let kunit = kunit.parse().context("the number of KUnit tests")?;
            list(guest::judge(&text(output)?, &text(console)?, kunit, suites))
        }
        ["sum", ref files @ ..] => {
            let job = |path: &&str| {
                let name = Path::new(path).file_stem().unwrap_or_default();
                Ok((name.to_string_lossy().into_owned(), text(path)?))
            };
            results::sum(&files.iter().map(job).collect::<Result<Vec<_>>>()?)
        }
        ["nmi-path", module] => nmi_path::check(&read(module)?)?,
        ["stack", module] => stack::check(&read(module)?)?,
        ["commands", readme, ref pages @ ..] => {
            let mut blocks = manual::shell_blocks(&text(readme)?);
            for page in pages {
                blocks.extend(manual::literal_blocks(&text(page)?).context(page.to_string())?);
            }
            (manual::commands(&blocks).join("\n") + "\n", true)
        }
        _ => bail!(USAGE),
    };
    print!("{report}");
    Ok(ExitCode::from(u8::from(!success)))
}
