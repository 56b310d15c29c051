// SPDX-License-Identifier: GPL-2.0

//! The file in which `rpmu topology --measure --keep` leaves where the links lead.

use super::{pmu::Socket, read, system::any_text, Sysfs};
use anyhow::{ensure, Context, Result};
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::path::PathBuf;

const FORMAT: u32 = 1;

/// Where one end of a link has been found to lead.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lead {
    pub socket: Socket,
    pub link: u8,
    pub peer_socket: Socket,
    /// Traffic cannot tell that among parallel links.
    pub peer_link: Option<u8>,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    format: u32,
    host: Vec<String>,
    links: Vec<Lead>,
}

pub fn path() -> PathBuf {
    let directory = std::env::var_os("RPMU_STATE").filter(|own| !own.is_empty());
    PathBuf::from(directory.unwrap_or("/var/lib/rpmu".into())).join("topology.json")
}

/// What the wiring depends on: the board, and how many CPUs it has.
fn host(sysfs: &Sysfs) -> Vec<String> {
    let files = [
        "class/dmi/id/product_name",
        "class/dmi/id/board_name",
        "devices/system/cpu/present",
    ];
    let text = |file| read(&sysfs.path(file), "text", any_text).unwrap_or_default();
    files.map(text).into()
}

/// None if there is no file.
pub fn load(sysfs: &Sysfs) -> Result<Vec<Lead>> {
    let text = match std::fs::read_to_string(path()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other?,
    };
    let kept: Kept = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    ensure!(
        kept.format == FORMAT,
        "it has format {}, and this rpmu knows {FORMAT}",
        kept.format
    );
    ensure!(
        kept.host == host(sysfs),
        "it is of another board, or of other CPUs"
    );
    Ok(kept.links)
}

/// Fails now if [`store`] would.
pub fn prepare() -> Result<()> {
    let path = path();
    let directory = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(directory).with_context(|| format!("cannot make {directory:?}"))?;
    crate::replace::check(&path)
}

pub fn store(sysfs: &Sysfs, links: Vec<Lead>) -> Result<()> {
    let kept = Kept {
        format: FORMAT,
        host: host(sysfs),
        links,
    };
    crate::replace::write(&path(), &(serde_json::to_string_pretty(&kept)? + "\n"))
}
