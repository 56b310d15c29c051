// SPDX-License-Identifier: GPL-2.0

//! Sends a program's core events to other PMUs. `RPMU_PMU_TYPES` has pairs of types, `FROM:TO`, with
//! commas between them. `rpmu run` preloads this library.
//!
//! The C library has no function for `perf_event_open`, so programs call `syscall`, which this one
//! replaces.

use libc::c_long;
use perf_event_open_sys::bindings::{
    perf_event_attr, PERF_ATTR_SIZE_VER0, PERF_PMU_TYPE_SHIFT, PERF_TYPE_HARDWARE,
    PERF_TYPE_HW_CACHE, PERF_TYPE_RAW,
};
use std::{env, ffi::CStr, fs, mem::offset_of, path::Path, ptr, sync::OnceLock};

/// The kernel refuses longer attributes.
const LONGEST_ATTR: usize = 4096;

static PMU_TYPES: OnceLock<Vec<(u32, u32)>> = OnceLock::new();

#[used]
#[link_section = ".init_array"]
static CONSTRUCTOR: extern "C" fn() = start;

/// Distributions add a version to the name, as in `perf_7.3`.
fn is_perf(program: &Path) -> bool {
    let name = program.file_name().and_then(|name| name.to_str());
    let rest = name.and_then(|name| name.strip_prefix("perf"));
    rest.is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
}

/// Runs before `main`, while the program has one thread and has not changed its environment.
extern "C" fn start() {
    let pair = |text: &str| {
        let (from, to) = text.split_once(':')?;
        Some((from.parse().ok()?, to.parse().ok()?))
    };
    if let Ok(text) = env::var("RPMU_PMU_TYPES") {
        PMU_TYPES.get_or_init(|| text.split(',').filter_map(pair).collect());
    }
    if env::current_exe().is_ok_and(|path| is_perf(&path)) {
        // Loading this library would add to the counts of the program that perf measures.
        match env::var_os("RPMU_OTHER_PRELOAD") {
            Some(others) => env::set_var("LD_PRELOAD", others),
            None => env::remove_var("LD_PRELOAD"),
        }
    }
}

/// What an event's type and `config` become, if it is one for a PMU in `pmus`.
fn redirected(kind: u32, config: u64, pmus: &[(u32, u32)]) -> Option<(u32, u64)> {
    let instead = |pmu| Some(pmus.iter().find(|&&(from, _)| from == pmu)?.1);
    if !is_generic(kind) {
        return Some((instead(kind)?, config));
    }
    let pmu = match (config >> PERF_PMU_TYPE_SHIFT) as u32 {
        0 => instead(PERF_TYPE_RAW)?,
        named => instead(named)?,
    };
    Some((
        kind,
        (u64::from(pmu) << PERF_PMU_TYPE_SHIFT) | u64::from(config as u32),
    ))
}

/// Whether events of this type have their PMU in the upper half of `config`.
fn is_generic(kind: u32) -> bool {
    matches!(kind, PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE)
}

fn names_no_pmu(kind: u32, config: u64) -> bool {
    is_generic(kind) && config >> PERF_PMU_TYPE_SHIFT == 0
}

const AMD_CYCLES: u64 = 0x76;

fn is_for_ibs(attr: &perf_event_attr) -> bool {
    // SAFETY: Every x86-64 CPU has the instruction and the leaf.
    let features = unsafe { std::arch::x86_64::__cpuid(0x8000_0001) }.ecx;
    attr.precise_ip() != 0 && features & (1 << 10) != 0
}

/// Makes a system call and sets `errno`, as the C library's `syscall` does.
///
/// # Safety
///
/// The arguments must be right for the call.
unsafe fn call(number: c_long, [a, b, c, d, e, f]: [c_long; 6]) -> c_long {
    let result: c_long;
    // SAFETY: By the contract. The instruction changes only the registers that are named.
    unsafe {
        std::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    if !(-4095..0).contains(&result) {
        return result;
    }
    // SAFETY: The C library gives this thread's `errno`.
    unsafe { *libc::__errno_location() = -result as i32 };
    -1
}

/// Opens a changed copy of the attributes: the caller's own stay as they are, since perf stores
/// them in its files. `None` if the event is not to be redirected.
///
/// # Safety
///
/// The arguments must be right for `perf_event_open`.
#[inline(never)]
unsafe fn open_redirected(mut arguments: [c_long; 6]) -> Option<c_long> {
    #[repr(C)]
    union Buffer {
        attr: perf_event_attr,
        bytes: [u8; LONGEST_ATTR],
    }

    let (original, pmus) = (arguments[0] as *mut u8, PMU_TYPES.get()?);
    if original.is_null() {
        return None;
    }
    let mut copy = Buffer {
        bytes: [0; LONGEST_ATTR],
    };
    // SAFETY: By the contract the attributes are as long as they say, or as their first version.
    // Any bytes are valid attributes, and the kernel has written the size if it gives E2BIG.
    unsafe {
        let size = original
            .add(offset_of!(perf_event_attr, size))
            .cast::<u32>();
        let length = size.read_unaligned().max(PERF_ATTR_SIZE_VER0) as usize;
        ptr::copy_nonoverlapping(original, copy.bytes.get_mut(..length)?.as_mut_ptr(), length);
        let (kind, config) = (copy.attr.type_, copy.attr.config);
        (copy.attr.type_, copy.attr.config) = redirected(kind, config, pmus)?;
        arguments[0] = &raw mut copy as c_long;
        let mut result = call(libc::SYS_perf_event_open, arguments);
        // On a hybrid, a generic event that names no PMU goes to whichever has its CPU.
        for &(other, _) in pmus.iter().skip(1).filter(|_| names_no_pmu(kind, config)) {
            if result == -1 && *libc::__errno_location() == libc::ENOENT {
                let named = (u64::from(other) << PERF_PMU_TYPE_SHIFT) | config;
                copy.attr.config = redirected(kind, named, pmus)?.1;
                arguments[0] = &raw mut copy as c_long;
                result = call(libc::SYS_perf_event_open, arguments);
            }
        }
        // perf passes no generic event that names a PMU on to another. IBS can have a raw one.
        let is_cycles = (kind, config) == (PERF_TYPE_HARDWARE, 0);
        if result == -1
            && *libc::__errno_location() == libc::ENOENT
            && is_cycles
            && is_for_ibs(&copy.attr)
        {
            (copy.attr.type_, copy.attr.config) = redirected(PERF_TYPE_RAW, AMD_CYCLES, pmus)?;
            arguments[0] = &raw mut copy as c_long;
            result = call(libc::SYS_perf_event_open, arguments);
        }
        if result == -1 && *libc::__errno_location() == libc::E2BIG {
            size.write_unaligned(copy.attr.size);
        }
        Some(result)
    }
}

/// Keeps rpmu's core PMUs out of perf's list. perf opens a name such as `cycles` on each PMU that
/// has it, and would count it twice. It still finds a PMU when an event names it. Other programs list
/// a directory through the C library, which does not come here.
///
/// # Safety
///
/// `getdents64` must have put `length` bytes at `entries`.
#[inline(never)]
unsafe fn hide_pmu(directory: c_long, entries: *mut u8, length: usize) {
    let path = fs::read_link(format!("/proc/self/fd/{}", directory as i32));
    if !path.is_ok_and(|path| path.ends_with("event_source/devices")) {
        return;
    }
    let mut offset = 0;
    while offset < length {
        // SAFETY: By the contract an entry starts here, and its name ends in a zero.
        unsafe {
            let entry = entries.add(offset);
            let name = entry.add(offset_of!(libc::dirent64, d_name));
            if CStr::from_ptr(name.cast()).to_bytes().starts_with(b"rpmu") {
                name.copy_from(c".".as_ptr().cast(), 2);
            }
            let size = entry
                .add(offset_of!(libc::dirent64, d_reclen))
                .cast::<u16>();
            offset += usize::from(size.read_unaligned());
        }
    }
}

/// Stands in for the C library's function. On x86-64 its variable arguments are passed as these
/// are, and the kernel ignores those that a call does not have.
///
/// # Safety
///
/// The arguments must be right for the call.
#[no_mangle]
pub unsafe extern "C" fn syscall(
    number: c_long,
    a: c_long,
    b: c_long,
    c: c_long,
    d: c_long,
    e: c_long,
    f: c_long,
) -> c_long {
    let arguments = [a, b, c, d, e, f];
    // SAFETY: By the contract.
    unsafe {
        let opened = (number == libc::SYS_perf_event_open).then(|| open_redirected(arguments));
        let result = opened.flatten().unwrap_or_else(|| call(number, arguments));
        if number == libc::SYS_getdents64 && result > 0 {
            hide_pmu(a, b as *mut u8, result as usize);
        }
        result
    }
}
