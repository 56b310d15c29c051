// SPDX-License-Identifier: GPL-2.0

//! A machine file as text that somebody has typed.

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error};
use std::io::Read;
use std::{fs::File, path::Path};

/// A dump of eight sockets has about a twentieth of this.
const LARGEST_FILE: usize = 1 << 20;
const LONGEST_LINE_SHOWN: usize = 300;

pub(super) fn read(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| error.to_string())?;
    if bytes.len() > LARGEST_FILE {
        return Err("a machine file can have at most 1 MiB".to_owned());
    }
    String::from_utf8(bytes)
        .map_err(|error| format!("a machine file must be saved as UTF-8: {error}"))
}

/// Cuts the middle out of each long line of an error message, which can quote the file.
pub(super) fn shortened(message: &str) -> String {
    let shorten = |line: &str| {
        let all: Vec<_> = line.chars().collect();
        match all.len().checked_sub(LONGEST_LINE_SHOWN) {
            None | Some(0) => line.to_owned(),
            Some(excess) => {
                let (start, rest) = all.split_at(LONGEST_LINE_SHOWN / 2);
                String::from_iter(start) + "..." + &String::from_iter(&rest[excess..])
            }
        }
    };
    Vec::from_iter(message.lines().map(shorten)).join("\n")
}

/// One of a fixed set of words, in either case.
pub(super) fn any_case<'de, D: Deserializer<'de>, T: DeserializeOwned>(
    deserializer: D,
) -> Result<T, D::Error> {
    let word = toml::Value::String(String::deserialize(deserializer)?.to_lowercase());
    word.try_into()
        .map_err(|error: toml::de::Error| D::Error::custom(error.message()))
}

#[cfg(test)]
mod tests {
    use crate::machine::{shipped, shipped_text, Machine};

    fn load(bytes: &[u8]) -> Result<Machine, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Machine::load(file.path())
    }

    #[test]
    fn words_have_any_case() {
        let text = shipped_text("skx-2s")
            .replace("\"intel\"", "\"Intel\"")
            .replace("\"skx\"", "\"SKX\"");
        assert_eq!(
            format!("{:?}", load(text.as_bytes()).unwrap()),
            format!("{:?}", shipped("skx-2s"))
        );
    }

    #[test]
    fn a_file_that_is_huge_or_no_text_gets_a_short_answer() {
        let long_word =
            shipped_text("zen4").replace("\"amd\"", &format!("'{}'", "é".repeat(100_000)));
        for (bytes, expected) in [
            (vec![b'x'; 20 << 20], "at most 1 MiB"),
            (vec![b'x'; 1 << 20], "line 1, column 1048577"),
            (long_word.into_bytes(), "expected one of `amd`"),
            (b"\xff\xfef\0".to_vec(), "saved as UTF-8"),
        ] {
            let message = load(&bytes).unwrap_err();
            assert!(
                message.contains(expected) && message.len() < 2000,
                "{message}"
            );
        }
        assert!(Machine::load("/dev/zero".as_ref())
            .unwrap_err()
            .contains("at most 1 MiB"));
    }
}
