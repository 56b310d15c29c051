// SPDX-License-Identifier: GPL-2.0

//! The command line of `scripts/vm`.

use crate::failure::with_cure;
use anyhow::{anyhow, Error, Result};
use lexopt::{Arg, Parser};
use rpmu_agent::Driver;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::time::Duration;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(900);

pub enum Request {
    Run(Box<Options>),
    Help,
}

#[derive(Debug, PartialEq)]
pub struct Options {
    pub machine: OsString,
    pub kernel: OsString,
    pub driver: Driver,
    pub noise: Option<u64>,
    pub synthetic: bool,
    /// Besides the current directory.
    pub shares: Vec<PathBuf>,
    pub system: Option<PathBuf>,
    pub append: Vec<OsString>,
    seconds: Option<u64>,
    pub log: Option<PathBuf>,
    /// Whether to boot, though a saved state would do.
    pub boot: bool,
    /// Empty for a shell.
    pub command: Vec<OsString>,
    /// Whether the command is given our standard input.
    pub has_input: bool,
    /// Whether the guest can read the host's files.
    pub sees_host: bool,
    /// Whether the model counts each block of code.
    pub counts_blocks: bool,
    /// A file that the command makes. It is not to be left empty if the guest is stopped.
    pub new_file: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            machine: "zen4".into(),
            kernel: "stock".into(),
            driver: Driver::Rpmu,
            noise: None,
            synthetic: false,
            shares: Vec::new(),
            system: None,
            append: Vec::new(),
            seconds: None,
            log: None,
            boot: false,
            command: Vec::new(),
            has_input: true,
            sees_host: false,
            counts_blocks: false,
            new_file: None,
        }
    }
}

/// `None` if `text` is empty, as a shell's unset variable is.
fn number(text: &OsStr, most_digits: usize, refusal: &str) -> Result<Option<u64>> {
    let text = text.to_string_lossy();
    match text.len() <= most_digits && text.bytes().all(|byte| byte.is_ascii_digit()) {
        true => Ok(text.parse().ok()),
        false => Err(anyhow!("{refusal}, not '{text}'")),
    }
}

impl Options {
    pub fn timeout(&self) -> Option<Duration> {
        match self.seconds {
            Some(0) => None,
            Some(seconds) => Some(Duration::from_secs(seconds)),
            None => (!self.command.is_empty()).then_some(COMMAND_TIMEOUT),
        }
    }

    /// Takes one option, and its value if it has one.
    pub fn take(&mut self, name: &str, line: &mut Line) -> Result<()> {
        match name {
            "machine" => self.machine = line.value(name)?,
            "kernel" => self.kernel = line.value(name)?,
            "driver" => {
                self.driver = match &*line.value(name)?.to_string_lossy() {
                    "rpmu" => Driver::Rpmu,
                    "c" => Driver::C,
                    "none" => Driver::None,
                    other => {
                        let cause = format!("unknown driver '{other}'");
                        return Err(with_cure(cause, "The drivers are: rpmu c none"));
                    }
                }
            }
            "noise" => {
                let refusal = "--noise takes a number of at most 19 digits";
                self.noise = number(&line.value(name)?, 19, refusal)?;
            }
            "share" => self.shares.push(line.value(name)?.into()),
            "system" => {
                self.system = Some(line.value(name)?)
                    .filter(|v| !v.is_empty())
                    .map(PathBuf::from)
            }
            "append" => self.append.push(line.value(name)?),
            "timeout" => {
                self.seconds = number(&line.value(name)?, 9, "--timeout takes whole seconds")?
            }
            "log" => self.log = Some(line.value(name)?.into()),
            "synthetic" => self.synthetic = true,
            "boot" => self.boot = true,
            _ => return Err(line.unknown(name)),
        }
        Ok(())
    }
}

/// The arguments of an entry: long options, and a command after `--`.
pub struct Line {
    parser: Parser,
    entry: &'static str,
}

pub enum Item {
    Option(String),
    Help,
    /// A word that is no option, before any `--`.
    Stray(OsString),
    Command(Vec<OsString>),
}

impl Line {
    pub fn new(entry: &'static str, arguments: Vec<OsString>) -> Self {
        let parser = Parser::from_args(arguments);
        Self { parser, entry }
    }

    pub fn refuse(&self, cause: impl std::fmt::Display) -> Error {
        with_cure(cause, format_args!("See scripts/{} --help.", self.entry))
    }

    pub fn unknown(&self, name: &str) -> Error {
        self.refuse(format_args!("unknown option --{name}"))
    }

    pub fn value(&mut self, name: &str) -> Result<OsString> {
        let value = self.parser.value();
        value.map_err(|_| self.refuse(format_args!("--{name} needs a value")))
    }

    /// The last item is the command, which may be empty.
    pub fn item(&mut self) -> Result<Item> {
        let mut rest = self.parser.raw_args()?;
        if rest.next_if(|word| word == "--").is_some() {
            return Ok(Item::Command(rest.collect()));
        }
        Ok(match self.parser.next()? {
            Some(Arg::Short('h') | Arg::Long("help")) => Item::Help,
            Some(Arg::Long(name)) => Item::Option(name.to_owned()),
            Some(Arg::Short(letter)) => {
                return Err(self.refuse(format_args!("unknown option -{letter}")))
            }
            Some(Arg::Value(word)) => Item::Stray(word),
            None => Item::Command(Vec::new()),
        })
    }
}

pub fn parse(arguments: Vec<OsString>) -> Result<Request> {
    let (mut line, mut options) = (Line::new("vm", arguments), Box::<Options>::default());
    loop {
        match line.item()? {
            Item::Option(name) => options.take(&name, &mut line)?,
            Item::Help => return Ok(Request::Help),
            Item::Stray(word) => {
                let cause = format!("unexpected argument '{}'", word.to_string_lossy());
                return Err(with_cure(cause, "A command goes after --."));
            }
            Item::Command(command) => {
                options.command = command;
                return Ok(Request::Run(options));
            }
        }
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    pub fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    pub fn options(request: Result<Request>) -> Options {
        match request.unwrap() {
            Request::Run(options) => *options,
            Request::Help => panic!("help"),
        }
    }

    #[test]
    fn a_value_is_never_an_option_and_nothing_after_the_command_is() {
        let found = options(parse(words(
            "--append -- --append=a=b --log --help -- --kernel --",
        )));
        assert_eq!(found.append, words("-- a=b"));
        assert_eq!(found.log, Some("--help".into()));
        assert_eq!(found.command, words("--kernel --"));
    }

    #[test]
    fn only_a_command_has_a_timeout_unless_one_is_given() {
        let timeout = |line| {
            options(parse(words(line)))
                .timeout()
                .map(|time| time.as_secs())
        };
        assert_eq!(timeout("--"), None);
        assert_eq!(timeout("-- true"), Some(900));
        assert_eq!(timeout("--timeout= -- true"), Some(900));
        assert_eq!(timeout("--timeout 0 -- true"), None);
        assert_eq!(timeout("--timeout 08"), Some(8));
    }

    #[test]
    fn a_number_has_only_digits_and_a_flag_no_value() {
        for line in [
            "--noise +1",
            "--noise 12345678901234567890",
            "--timeout 1.5",
            "--boot=no",
        ] {
            assert!(parse(words(line)).is_err(), "{line}");
        }
    }
}
