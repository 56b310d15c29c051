// SPDX-License-Identifier: GPL-2.0

//! What the guest sees of the host. QEMU cannot save a guest that has 9p mounted.

use anyhow::{Context, Result};
use nix::mount::{mount, umount2, MntFlags, MsFlags};
use rpmu_agent::Programs;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

/// Where the build root is, for a moment.
const HOST: &str = "/run/host";

fn attach(tag: &str, path: &str, flags: MsFlags, cache: &str) -> Result<()> {
    let options = format!("trans=virtio,version=9p2000.L,msize=512000,cache={cache}");
    fs::create_dir_all(path)?;
    mount(Some(tag), path, Some("9p"), flags, Some(&*options))
        .with_context(|| format!("cannot mount {path}"))
}

fn bind(from: &str, to: impl AsRef<Path>) -> Result<()> {
    let (to, none) = (to.as_ref(), None::<&str>);
    fs::create_dir_all(to)
        .and_then(|()| Ok(mount(Some(from), to, none, MsFlags::MS_BIND, none)?))
        .with_context(|| format!("cannot mount {}", to.display()))
}

/// The programs are mounted by themselves, so that other users need no way into the checkout.
pub fn mount_host(programs: &Programs) -> Result<()> {
    attach("root", HOST, MsFlags::MS_RDONLY, "loose")?;
    attach("run", "/run/vm", MsFlags::empty(), "none")?;
    attach("shares", "/run/shares", MsFlags::empty(), "mmap")?;
    let mut binds = vec![("/src", "/src"), ("/cache", "/cache")];
    match programs {
        Programs::Own(modules) => binds.extend([
            (modules.as_str(), "/usr/lib/modules"),
            ("/src/build/bin", "/usr/local/bin"),
            ("/src/build/libexec", "/usr/local/libexec"),
        ]),
        Programs::System => {
            binds.extend([("/tmp/system/etc", "/etc"), ("/tmp/system/usr", "/usr")])
        }
    }
    for (from, to) in binds {
        bind(&format!("{HOST}{from}"), to)?;
    }
    umount2(HOST, MntFlags::MNT_DETACH)?;
    Ok(fs::remove_dir(HOST)?)
}

/// Mounts each of the user's directories at its path, and the first at `/share` too.
pub fn mount_shares(paths: &[OsString]) -> Result<()> {
    bind("/run/shares/0", "/share")?;
    let mut shares = paths.iter().enumerate();
    shares.try_for_each(|(index, path)| bind(&format!("/run/shares/{index}"), path))
}
