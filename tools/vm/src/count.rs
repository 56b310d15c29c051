// SPDX-License-Identifier: GPL-2.0

//! The command line of `scripts/count`, which becomes one of `scripts/vm` that runs `rpmu count`.

use crate::options::{Item, Line, Options, Request};
use anyhow::{Context, Result};
use rpmu_agent::HOST_ROOT;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

/// The vDSO retries when a tick comes, and huge pages come and go.
const STEADY_KERNEL: &str = "vdso=0 transparent_hugepage=never";

/// A program that looks at its directory's name would count more in a longer one.
const STEADY_PLACE: [&str; 5] = ["-C", "/share", "-u", "OLDPWD", "PWD=/share"];

/// The variables that tell where programs, libraries and modules are. The rest of the user's
/// environment stays behind, since its size changes a count.
const SEARCH_PATHS: [&str; 16] = [
    "CLASSPATH",
    "GEM_HOME",
    "GEM_PATH",
    "HOME",
    "JAVA_HOME",
    "LD_LIBRARY_PATH",
    "LUA_CPATH",
    "LUA_PATH",
    "NODE_PATH",
    "PATH",
    "PERL5LIB",
    "PYENV_VERSION",
    "PYTHONHOME",
    "PYTHONPATH",
    "RUBYLIB",
    "VIRTUAL_ENV",
];

/// The path without links, and from the current directory if it is below that. The file need not exist.
fn resolve(path: &Path) -> Option<PathBuf> {
    let whole = path.canonicalize().ok().or_else(|| {
        let path = std::path::absolute(path).ok()?;
        Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
    })?;
    let here = std::env::current_dir().ok()?;
    Some(whole.strip_prefix(here).unwrap_or(&whole).to_owned())
}

fn joined(name: &str, value: impl AsRef<OsStr>) -> OsString {
    let mut option = OsString::from(format!("--{name}="));
    option.push(value);
    option
}

/// `variable` looks in the user's environment.
pub fn parse(
    arguments: Vec<OsString>,
    variable: impl Fn(&str) -> Option<OsString>,
) -> Result<Request> {
    let (mut line, mut options) = (Line::new("count", arguments), Box::<Options>::default());
    let (mut own, mut place) = (Vec::new(), &STEADY_PLACE[..]);
    let mut has_named = false;
    let command = loop {
        let name = match line.item()? {
            Item::Option(name) => name,
            Item::Help => return Ok(Request::Help),
            Item::Command(command) if command.is_empty() == has_named => break command,
            Item::Command(_) if has_named => {
                return Err(line.refuse("--run takes the place of a command after --"))
            }
            Item::Command(_) | Item::Stray(_) => {
                return Err(line.refuse("a command must come after --"))
            }
        };
        match name.as_str() {
            "update" | "json" => own.push(format!("--{name}").into()),
            "tolerance" => own.push(joined(&name, line.value(&name)?)),
            "run" => {
                has_named = true;
                own.push(joined(&name, line.value(&name)?));
            }
            "baseline" | "input" => {
                let typed = PathBuf::from(line.value(&name)?);
                let file = resolve(&typed)
                    .with_context(|| format!("cannot use '{}' for --{name}", typed.display()))?;
                options.shares.extend(
                    file.parent()
                        .filter(|_| file.is_absolute())
                        .map(PathBuf::from),
                );
                if name == "baseline" {
                    options.counts_blocks = true;
                    options.new_file = (!file.exists()).then(|| file.clone());
                }
                own.push(joined(&name, file));
            }
            "share" => {
                // Relative paths must lead to it.
                place = &[];
                options.take(&name, &mut line)?;
            }
            "machine" | "timeout" | "log" => options.take(&name, &mut line)?,
            _ => return Err(line.unknown(&name)),
        }
    };
    let start = [&["env"], place, &["rpmu", "count", "--root", HOST_ROOT]]
        .concat()
        .into_iter()
        .map(OsString::from);
    let set = |name: &&str| Some(["--env".into(), name.into(), variable(name)?]);
    options.command = start
        .chain(SEARCH_PATHS.iter().filter_map(set).flatten())
        .chain(own)
        .chain(["--".into()])
        .chain(command)
        .collect();
    options.append.push(STEADY_KERNEL.into());
    options.has_input = false;
    options.sees_host = true;
    Ok(Request::Run(options))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::tests::{options, words};

    #[test]
    fn a_file_elsewhere_is_shared_and_one_here_is_relative() {
        let line = words("--baseline src/../new.count --input=/etc/passwd --json -- a --update");
        let found = options(parse(line, |name| (name == "PATH").then(|| "/x".into())));
        assert_eq!(found.shares, [Path::new("/etc")]);
        assert_eq!(
            found.command,
            words("env -C /share -u OLDPWD PWD=/share rpmu count --root /run/host-root --env PATH /x --baseline=new.count --input=/etc/passwd --json -- a --update")
        );
    }

    #[test]
    fn with_a_share_the_directory_keeps_its_name() {
        assert_eq!(
            options(parse(words("--share .. -- a"), |_| None)).command,
            words("env rpmu count --root /run/host-root -- a")
        );
    }
}
