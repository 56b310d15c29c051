// SPDX-License-Identifier: GPL-2.0

//! A made-up host in a temporary directory, for tests.

use super::{names, system::System, Sysfs};
use rpmu_abi::cpuid::{Cpuid, Field, EAX, NAME_LEAVES};
use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub const INTEL: &str = "GenuineIntel";
pub const AMD: &str = "AuthenticAMD";

pub struct Fake {
    pub system: System,
    directory: tempfile::TempDir,
}

fn dwords<const N: usize>(text: &str) -> [u32; N] {
    let byte = |n: usize| text.as_bytes().get(n).copied().unwrap_or(0);
    std::array::from_fn(|n| u32::from_le_bytes([0, 1, 2, 3].map(|step| byte(4 * n + step))))
}

impl Fake {
    /// Without a file or a CPUID leaf.
    pub fn empty() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let system = System {
            sysfs: Sysfs(directory.path().join("sys")),
            cpuid: Cpuid::default(),
            kinds: Vec::new(),
            root: directory.path().into(),
            is_module_signed: || false,
        };
        Self { system, directory }
    }

    /// Where a file is. Its directory is made.
    pub fn path(&self, file: &str) -> PathBuf {
        let path = self.directory.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(file), contents).unwrap();
    }

    pub fn remove(&self, file: &str) {
        let path = self.path(file);
        fs::remove_dir_all(&path)
            .or_else(|_| fs::remove_file(&path))
            .unwrap();
    }

    /// Only [`unprivileged`] code is kept out.
    pub fn forbid(&self, file: &str) {
        fs::set_permissions(self.path(file), Permissions::from_mode(0o000)).unwrap();
    }

    /// Every file, and what it holds.
    pub fn files(&self) -> BTreeMap<String, Vec<u8>> {
        fn below(root: &Path, path: PathBuf) -> Vec<(String, Vec<u8>)> {
            if path.is_file() {
                let name = path.strip_prefix(root).unwrap().display().to_string();
                return vec![(name, fs::read(path).unwrap())];
            }
            let names = names(&path).unwrap().into_iter();
            names
                .flat_map(|name| below(root, path.join(name)))
                .collect()
        }
        let root = self.directory.path();
        below(root, root.into()).into_iter().collect()
    }

    pub fn register(&mut self, leaf: u32, register: usize) -> &mut u32 {
        &mut self.system.cpuid.0.entry((leaf, 0)).or_default()[register]
    }

    pub fn raise(&mut self, flag: Field) {
        self.system.cpuid.0.entry(flag.leaf).or_default()[flag.register] |= flag.mask;
    }

    pub fn set_cpu(&mut self, vendor: &str, family: u32, model: u32, stepping: u32) {
        let [ebx, edx, ecx] = dwords(vendor);
        self.system.cpuid.0.insert((0, 0), [0x20, ebx, ecx, edx]);
        let families = (family.saturating_sub(0xf) << 20) | (family.min(0xf) << 8);
        *self.register(1, EAX) = families | ((model >> 4) << 16) | ((model & 0xf) << 4) | stepping;
    }

    pub fn set_name(&mut self, name: &str) {
        for (n, dword) in dwords::<12>(name).into_iter().enumerate() {
            *self.register(NAME_LEAVES[n / 4], n % 4) = dword;
        }
    }
}

/// Runs `action` on a thread that has to heed the modes of files, even if the tests run as root.
pub fn unprivileged<T: Send>(action: impl FnOnce() -> T + Send) -> T {
    const VERSION_3: u32 = 0x2008_0522;
    let without_capabilities = || {
        let (mut this_thread, none) = ([VERSION_3, 0], [0u32; 6]);
        // SAFETY: The header and the sets have the sizes of that version.
        let result =
            unsafe { libc::syscall(libc::SYS_capset, this_thread.as_mut_ptr(), none.as_ptr()) };
        assert_eq!(result, 0);
        action()
    };
    std::thread::scope(|scope| scope.spawn(without_capabilities).join().unwrap())
}
