// SPDX-License-Identifier: GPL-2.0

//! A file that holds one count.

use anyhow::{Context, Result};
use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

const LONGEST: u64 = 100;

/// Digits, perhaps in groups of three as perf prints them, and perhaps followed by the unit.
fn parse(text: &str) -> Option<u64> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let number = text.strip_suffix("instructions").unwrap_or(text).trim_end();
    let groups: Vec<_> = number.split([',', '_']).collect();
    let is_grouped =
        (1..=3).contains(&groups[0].len()) && groups[1..].iter().all(|group| group.len() == 3);
    crate::host::decimal(&groups.concat()).filter(|_| groups.len() == 1 || is_grouped)
}

pub fn read(path: &Path) -> Result<u64> {
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(LONGEST + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            anyhow::bail!("there is no baseline {path:?}; --update makes it")
        }
        other => other.with_context(|| format!("cannot read the baseline {path:?}"))?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let start: String = text.chars().take(30).collect();
    let count = parse(&text).filter(|_| bytes.len() as u64 <= LONGEST);
    count.with_context(|| {
        format!(
            "the baseline {path:?} must hold one whole number in UTF-8, but starts with {start:?}"
        )
    })
}

/// A baseline that is about to be stored.
pub struct Update<'a> {
    path: &'a Path,
    file: File,
    is_new: bool,
}

impl<'a> Update<'a> {
    /// A new file is made now, since a program that lists its directory will later see it too.
    pub fn begin(path: &'a Path) -> Result<Self> {
        let is_new = !path.exists();
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path);
        let file = file.with_context(|| format!("cannot write the baseline {path:?}"))?;
        let update = Self { path, file, is_new };
        if update.file.metadata()?.len() != 0 {
            read(path).context("--update replaces only a baseline")?;
        }
        Ok(update)
    }

    pub fn finish(mut self, count: u64) -> Result<()> {
        let text = format!("{count}\n");
        let written = self
            .file
            .write_all(text.as_bytes())
            .and_then(|()| self.file.set_len(text.len() as u64));
        written.with_context(|| format!("cannot write the baseline {:?}", self.path))?;
        self.is_new = false;
        Ok(())
    }
}

impl Drop for Update<'_> {
    fn drop(&mut self) {
        if self.is_new {
            _ = std::fs::remove_file(self.path);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_read_as_people_type_it_unless_it_is_ambiguous() {
        for text in [
            "1234567",
            "\u{feff}1234567\r\n",
            " 1,234,567\n\n",
            "1_234_567",
            "1234567 instructions\n",
        ] {
            assert_eq!(parse(text), Some(1_234_567), "{text:?}");
        }
        for text in [
            "",
            "1.234",
            "12,34",
            "1234,567",
            "1e6",
            "-1",
            "1\n2",
            "99999999999999999999",
        ] {
            assert_eq!(parse(text), None, "{text:?}");
        }
    }

    #[test]
    fn an_update_that_does_not_finish_leaves_things_as_they_were() {
        let directory = tempfile::tempdir().unwrap();
        let path = &directory.path().join("count");
        drop(Update::begin(path).unwrap());
        assert!(read(path)
            .unwrap_err()
            .to_string()
            .contains("--update makes it"));
        Update::begin(path).unwrap().finish(1000).unwrap();
        drop(Update::begin(path).unwrap());
        assert_eq!(read(path).unwrap(), 1000);
        Update::begin(path).unwrap().finish(7).unwrap();
        assert_eq!(read(path).unwrap(), 7);

        std::fs::write(path, "int main;").unwrap();
        assert!(Update::begin(path).is_err());
        assert_eq!(std::fs::read(path).unwrap(), b"int main;");
    }
}
