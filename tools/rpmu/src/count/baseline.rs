// SPDX-License-Identifier: GPL-2.0

//! The file that holds the counts of some commands.
//!
//! A command has a line with its total, and then one for each function: a count, a space and the
//! name. Before those, a named command has its name in brackets.

use crate::replace;
use anyhow::{bail, ensure, Context, Result};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

const LONGEST: u64 = 64 << 20;

/// What one command has run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Count {
    pub instructions: u64,
    /// Empty unless the model has counted them.
    pub functions: BTreeMap<String, u64>,
}

/// By the command's name, if it has one.
pub type Counts = BTreeMap<Option<String>, Count>;

/// Digits, perhaps in groups of three as perf prints them.
fn number(text: &str) -> Option<u64> {
    let groups: Vec<_> = text.split([',', '_']).collect();
    let is_grouped =
        (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    crate::host::decimal(&groups.concat()).filter(|_| groups.len() == 1 || is_grouped)
}

fn add_line(counts: &mut Counts, name: &Option<String>, line: &str) -> Result<()> {
    let Some(count) = counts.get_mut(name) else {
        let total = line.strip_suffix("instructions").unwrap_or(line);
        let count = Count {
            instructions: number(total.trim_end()).context("expected one whole number")?,
            ..Count::default()
        };
        counts.insert(name.clone(), count);
        return Ok(());
    };
    // Each name ends with that of its file, in parentheses.
    let (instructions, function) = line
        .split_once(char::is_whitespace)
        .filter(|(_, function)| function.ends_with(')'))
        .and_then(|(count, function)| Some((number(count)?, function.trim_start())))
        .context("expected a count and a function, or a name in brackets")?;
    let earlier = count.functions.insert(function.to_owned(), instructions);
    ensure!(earlier.is_none(), "that function has a count already");
    Ok(())
}

fn parse(text: &str) -> Result<Counts> {
    let (mut counts, mut name) = (Counts::new(), None);
    let is_whole = |counts: &Counts, name: &Option<String>| match name {
        Some(own) if !counts.contains_key(name) => bail!("{own:?} has no count"),
        _ => Ok(()),
    };
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    for (number, line) in (1..).zip(lines).filter(|(_, line)| !line.is_empty()) {
        match line
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            Some(next) => is_whole(&counts, &name).and_then(|()| {
                name = Some(next.trim().to_owned());
                ensure!(!counts.contains_key(&name), "that name has a count already");
                Ok(())
            }),
            None => add_line(&mut counts, &name, line),
        }
        .with_context(|| format!("line {number}, {:?}", format!("{line:.40}")))?;
    }
    is_whole(&counts, &name).map(|()| counts)
}

fn text(counts: &Counts) -> String {
    let section = |(name, count): (&Option<String>, &Count)| {
        let heading = name.iter().map(|name| format!("[{name}]\n"));
        let functions = count.functions.iter();
        heading
            .chain([format!("{}\n", count.instructions)])
            .chain(functions.map(|(name, count)| format!("{count} {name}\n")))
            .collect::<String>()
    };
    Vec::from_iter(counts.iter().map(section)).join("\n")
}

/// A file that is not there has no counts.
pub fn read(path: &Path) -> Result<Counts> {
    let mut text = String::new();
    match File::open(path).and_then(|file| file.take(LONGEST + 1).read_to_string(&mut text)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Counts::new()),
        Err(error) => Err(error.into()),
        Ok(length) if length as u64 > LONGEST => Err(anyhow::anyhow!("it has over 64 MiB")),
        Ok(_) => parse(&text),
    }
    .with_context(|| format!("cannot read the baseline {path:?}"))
}

/// A baseline that is about to get new counts.
pub struct Update {
    /// Without links.
    path: PathBuf,
    is_new: bool,
}

impl Update {
    /// A new file is made now, since a program that lists its directory will later see it too.
    pub fn begin(path: &Path) -> Result<Self> {
        let is_new = !path.exists();
        let made = File::options().append(true).create(true).open(path);
        let path = made
            .and_then(|_| path.canonicalize())
            .with_context(|| format!("cannot write the baseline {path:?}"))?;
        let update = Self { path, is_new };
        replace::check(&update.path)?;
        read(&update.path).context("--update replaces only a baseline")?;
        Ok(update)
    }

    /// Other commands keep their counts.
    pub fn finish(self, new: Counts) -> Result<()> {
        let mut counts = read(&self.path)?;
        counts.extend(new);
        replace::write(&self.path, &text(&counts))
    }
}

impl Drop for Update {
    fn drop(&mut self) {
        if self.is_new && self.path.metadata().is_ok_and(|file| file.len() == 0) {
            _ = fs::remove_file(&self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(name: Option<&str>, instructions: u64, functions: &[(&str, u64)]) -> Counts {
        let functions = functions.iter().map(|&(name, n)| (name.to_owned(), n));
        let count = Count {
            instructions,
            functions: functions.collect(),
        };
        Counts::from([(name.map(str::to_owned), count)])
    }

    #[test]
    fn a_bare_number_is_read_as_people_type_it_unless_it_is_ambiguous() {
        for text in [
            "1234567",
            "\u{feff}1234567\r\n",
            " 1,234,567\n\n",
            "1_234_567",
            "1234567 instructions\n",
        ] {
            assert_eq!(
                parse(text).unwrap(),
                counts(None, 1_234_567, &[]),
                "{text:?}"
            );
        }
        for text in [
            "1.234",
            "12,34",
            "1234,567",
            "1e6",
            "-1",
            "1\n2",
            "1\n2 instructions",
            "99999999999999999999",
        ] {
            assert!(parse(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn names_and_functions_stay_text() {
        let mut all = counts(None, 9, &[("[unknown] (a b)", 4), ("7 f<[u8]> (x)", 5)]);
        all.extend(counts(Some("[a] = 1"), 3, &[]));
        assert_eq!(parse(&text(&all)).unwrap(), all);
        assert_eq!(parse(&text(&all).replace('\n', " \r\n")).unwrap(), all);
    }

    #[test]
    fn a_spoilt_file_is_refused_with_its_line() {
        for (text, cause) in [
            (
                "[a]\n1\n[a]\n2",
                "line 3, \"[a]\": that name has a count already",
            ),
            ("[a]\n[b]\n2", "\"a\" has no count"),
            ("1\n[a]", "\"a\" has no count"),
            ("3\n1 f (a)\n2 f (a)", "line 3"),
            (
                "3\n<<<<<<< HEAD",
                "line 2, \"<<<<<<< HEAD\": expected a count",
            ),
        ] {
            let error = format!("{:#}", parse(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn an_update_that_does_not_finish_leaves_things_as_they_were() {
        let directory = tempfile::tempdir().unwrap();
        let path = &directory.path().join("count");
        drop(Update::begin(path).unwrap());
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
        let store = |counts| Update::begin(path).unwrap().finish(counts).unwrap();
        store(counts(None, 1000, &[]));
        drop(Update::begin(path).unwrap());
        assert_eq!(fs::read_to_string(path).unwrap(), "1000\n");

        fs::write(path, "int main;").unwrap();
        assert!(Update::begin(path).is_err());
        assert_eq!(fs::read(path).unwrap(), b"int main;");
    }

    #[test]
    fn an_update_keeps_other_commands_and_a_link() {
        let directory = tempfile::tempdir().unwrap();
        let [path, link] = ["count", "link"].map(|name| directory.path().join(name));
        fs::write(&path, "5\n[a]\n1\n1 f (a)\n[b]\n2\n").unwrap();
        std::os::unix::fs::symlink(&path, &link).unwrap();
        let update = Update::begin(&link).unwrap();
        update.finish(counts(Some("a"), 7, &[])).unwrap();
        assert_eq!(fs::read_to_string(path).unwrap(), "5\n\n[a]\n7\n\n[b]\n2\n");
    }
}
