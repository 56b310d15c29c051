// SPDX-License-Identifier: GPL-2.0

//! The plugin's arguments.

use rpmu_model::machine::Machine;
use rpmu_model::system::System;
use std::path::PathBuf;

const USAGE: &str =
    "the plugin takes machine=FILE, and perhaps noise=SEED, synthetic=on, blocks=on, save=FILE and resume=FILE";

#[derive(Default)]
pub struct Arguments {
    machine: Option<PathBuf>,
    noise: Option<u64>,
    synthetic: bool,
    /// Whether to count the instructions of each block of user-mode code.
    pub blocks: bool,
    /// Where to leave the model's journal.
    pub save: Option<PathBuf>,
    /// A journal to start from.
    pub resume: Option<PathBuf>,
}

impl Arguments {
    pub fn parse(words: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut arguments = Self::default();
        for word in words {
            match word.as_ref().split_once('=').ok_or(USAGE)? {
                ("machine", path) => arguments.machine = Some(path.into()),
                ("noise", seed) => arguments.noise = Some(seed.parse().or(Err(USAGE))?),
                ("synthetic", "on") => arguments.synthetic = true,
                ("blocks", "on") => arguments.blocks = true,
                ("save", path) => arguments.save = Some(path.into()),
                ("resume", path) => arguments.resume = Some(path.into()),
                _ => return Err(USAGE.to_owned()),
            }
        }
        Ok(arguments)
    }

    pub fn power_on(&self) -> Result<System, String> {
        let mut system = System::new(Machine::load(self.machine.as_ref().ok_or(USAGE)?)?);
        if self.save.is_some() {
            system = system.with_journal();
        }
        if let Some(path) = &self.resume {
            std::fs::read(path)
                .map_err(|error| error.to_string())
                .and_then(|journal| system.replay(&journal))
                .map_err(|error| format!("{}: {error}", path.display()))?;
        }
        // A boot that is saved is the same for both.
        system.set_synthetic(self.synthetic || self.save.is_some());
        Ok(match self.noise {
            Some(seed) => system.with_noise(seed),
            None => system,
        })
    }
}
