// SPDX-License-Identifier: GPL-2.0

//! The module: loading it, and its statistics.

use super::{model, os};
use crate::harness::require;
use rpmu_control::{Health, Op};
use std::collections::BTreeMap;
use std::ffi::CString;
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

pub const DEBUGFS: &str = "/sys/kernel/debug/rpmu";

pub fn is_loaded() -> bool {
    Path::new("/sys/module/rpmu").exists()
}

/// The module's file: `$RPMU_KO`, or the installed one.
fn image() -> &'static [u8] {
    static IMAGE: OnceLock<Option<Vec<u8>>> = OnceLock::new();
    let image = IMAGE.get_or_init(|| {
        let output = |program, arguments: [&str; 2]| {
            let output = Command::new(program).args(arguments).output().ok()?;
            output.status.success().then_some(output.stdout)
        };
        let path = std::env::var("RPMU_KO")
            .ok()
            .or_else(|| String::from_utf8(output("modinfo", ["-n", "rpmu"])?).ok())?;
        let path = path.trim_end();
        match path.rsplit('.').next() {
            Some("gz") => output("gzip", ["-dc", path]),
            Some("xz") => output("xz", ["-dc", path]),
            Some("zst") => output("zstd", ["-dc", path]),
            _ => std::fs::read(path).ok(),
        }
    });
    require(image.is_some(), "rpmu.ko installed, or its path in RPMU_KO");
    image.as_ref().unwrap()
}

/// Whether rpmu had taken over when this was first asked, which is before the first test.
pub fn had_taken_over() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    let has = |pmu, file| Path::new("/sys/devices").join(pmu).join(file).exists();
    let is_taken_over = |pmu| has(pmu, "rdpmc") && has(pmu, "last_refusal");
    *ANSWER.get_or_init(|| ["cpu", "cpu_core"].into_iter().any(is_taken_over))
}

/// Loads it in the mode in which the tests have found it.
pub fn load(parameters: &str) -> Result<(), i32> {
    let mode = if had_taken_over() { "take_over=1" } else { "" };
    let (image, parameters) = (
        image(),
        CString::new(format!("{mode} {parameters}")).unwrap(),
    );
    // SAFETY: The image has that length, and the parameters are a C string.
    os::check(unsafe {
        libc::syscall(
            libc::SYS_init_module,
            image.as_ptr(),
            image.len(),
            parameters.as_ptr(),
        )
    })
    .map(drop)
}

pub fn unload() -> Result<(), i32> {
    // SAFETY: The name is a C string.
    os::check(unsafe { libc::syscall(libc::SYS_delete_module, c"rpmu".as_ptr(), libc::O_NONBLOCK) })
        .map(drop)
}

/// Unloads the module. When the result is dropped, the model is mended and the module is as it was.
/// So an outer call spares the inner ones their loads.
pub fn unloaded() -> os::Undo {
    image();
    let was_loaded = is_loaded();
    if was_loaded {
        unload().unwrap();
    }
    os::Undo::new(move || {
        if is_loaded() {
            unload().unwrap();
        }
        if model::is_present() {
            model::ask(Op::RestoreCpuid, &[]);
            model::ask(Op::SetHealth, &[Health::Working as u64]);
        }
        if was_loaded {
            load("").unwrap();
        }
    })
}

/// Loads the module afresh, which clears its statistics and what it logs only once.
pub fn reload() {
    image();
    unload().unwrap();
    load("").unwrap();
}

/// For a test that unloads the module: loads it again when the result is dropped, if it is gone.
pub fn kept_loaded() -> os::Undo {
    image();
    os::Undo::new(|| {
        if !is_loaded() {
            load("").unwrap();
        }
    })
}

/// Loads the module with other parameters or on a changed machine, until the result is dropped.
pub fn reloaded(parameters: &str) -> os::Undo {
    let undo = unloaded();
    load(parameters).unwrap();
    undo
}

/// The driver's statistics at one moment.
pub struct Stats(BTreeMap<String, u64>);

impl Stats {
    /// `None` without the module, or without the right to look.
    pub fn try_now() -> Option<Self> {
        let text = std::fs::read_to_string(Path::new(DEBUGFS).join("stats")).ok()?;
        let entries = text.lines().map(|line| {
            let (name, value) = line.split_once(' ')?;
            Some((name.to_owned(), value.parse().ok()?))
        });
        entries.collect::<Option<_>>().map(Self)
    }

    pub fn now() -> Self {
        Self::try_now().expect("the driver's statistics")
    }

    pub fn get(&self, name: &str) -> u64 {
        self.0[name]
    }

    /// How much some figures have grown since.
    pub fn growth<const N: usize>(&self, names: [&str; N]) -> [u64; N] {
        let now = Self::now();
        names.map(|name| now.0[name] - self.0[name])
    }
}
