// SPDX-License-Identifier: GPL-2.0

//! What the guest sees of the host. QEMU cannot save a guest that has 9p mounted.

use anyhow::{Context, Result};
use nix::mount::{mount, umount2, MntFlags, MsFlags};
use rpmu_agent::{Job, Programs, HOST_ROOT};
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
        .and_then(|()| {
            Ok(mount(
                Some(from),
                to,
                none,
                MsFlags::MS_BIND | MsFlags::MS_REC,
                none,
            )?)
        })
        .with_context(|| format!("cannot mount {}", to.display()))
}

/// The host's files with the guest's kernel. What is written there stays in the guest's memory.
fn mount_host_root() -> Result<()> {
    let [upper, work] = ["upper", "work"].map(|name| format!("{HOST_ROOT}-{name}"));
    [HOST_ROOT, &upper, &work]
        .iter()
        .try_for_each(fs::create_dir)?;
    let options = format!("lowerdir={HOST}/tmp/host,upperdir={upper},workdir={work}");
    let kind = Some("overlay");
    mount(kind, HOST_ROOT, kind, MsFlags::empty(), Some(&*options))
        .context("cannot mount the host's root directory")?;
    let own = ["/dev", "/proc", "/sys"];
    own.iter()
        .try_for_each(|path| bind(path, format!("{HOST_ROOT}{path}")))
}

/// The programs are mounted by themselves, so that other users need no way into the checkout.
pub fn mount_host(job: &Job) -> Result<()> {
    attach("root", HOST, MsFlags::MS_RDONLY, "loose")?;
    attach("run", "/run/vm", MsFlags::empty(), "none")?;
    attach("shares", "/run/shares", MsFlags::empty(), "mmap")?;
    let mut binds = vec![("/src", "/src"), ("/cache", "/cache")];
    match &job.programs {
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
    if job.sees_host {
        mount_host_root()?;
    }
    umount2(HOST, MntFlags::MNT_DETACH)?;
    Ok(fs::remove_dir(HOST)?)
}

/// Mounts each of the user's directories at its path, and the first at `/share` too.
pub fn mount_shares(job: &Job) -> Result<()> {
    let paths = job.shares.iter().map(Path::new).enumerate();
    for (index, path) in [(0, Path::new("/share"))].into_iter().chain(paths) {
        let from = format!("/run/shares/{index}");
        bind(&from, path)?;
        if job.sees_host {
            bind(&from, Path::new(HOST_ROOT).join(path.strip_prefix("/")?))?;
        }
    }
    Ok(())
}
