// SPDX-License-Identifier: GPL-2.0

//! Sends a program's core events to the PMU whose type is in `RPMU_PMU_TYPE`. `rpmu run` preloads
//! this library.
//!
//! The C library has no function for `perf_event_open`, so programs call `syscall`, which this one
//! replaces.

use libc::c_long;
use perf_event_open_sys::bindings::{
    perf_event_attr, PERF_ATTR_SIZE_VER0, PERF_PMU_TYPE_SHIFT, PERF_TYPE_HARDWARE,
    PERF_TYPE_HW_CACHE, PERF_TYPE_RAW,
};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, ffi::CStr, fs, mem::offset_of, ptr, sync::OnceLock};

/// The user, kernel, interrupt and enable bits of a raw event. The main PMU ignores them, and
/// libpfm sets them.
const CONTROL: u64 = 0x53_0000;

/// The kernel refuses longer attributes.
const LONGEST_ATTR: usize = 4096;

static PMU_TYPE: OnceLock<u32> = OnceLock::new();
static IS_PERF: AtomicBool = AtomicBool::new(false);

#[used]
#[link_section = ".init_array"]
static CONSTRUCTOR: extern "C" fn() = start;

/// Runs before `main`, while the program has one thread and has not changed its environment.
extern "C" fn start() {
    if let Some(number) = env::var("RPMU_PMU_TYPE")
        .ok()
        .and_then(|text| text.parse().ok())
    {
        PMU_TYPE.get_or_init(|| number);
    }
    if env::current_exe().is_ok_and(|path| path.ends_with("perf")) {
        IS_PERF.store(true, Relaxed);
        // Loading this library would add to the counts of the program that perf measures.
        match env::var_os("RPMU_OTHER_PRELOAD") {
            Some(others) => env::set_var("LD_PRELOAD", others),
            None => env::remove_var("LD_PRELOAD"),
        }
    }
}

/// What an event's type and `config` become, if it is one for the main PMU.
fn redirected(kind: u32, config: u64, pmu: u32) -> Option<(u32, u64)> {
    let (named, event) = ((config >> PERF_PMU_TYPE_SHIFT) as u32, config as u32);
    match kind {
        PERF_TYPE_RAW => Some((pmu, config & !CONTROL)),
        PERF_TYPE_HARDWARE | PERF_TYPE_HW_CACHE if matches!(named, 0 | PERF_TYPE_RAW) => Some((
            kind,
            (u64::from(pmu) << PERF_PMU_TYPE_SHIFT) | u64::from(event),
        )),
        _ => None,
    }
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

    let (original, pmu) = (arguments[0] as *mut u8, *PMU_TYPE.get()?);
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
        (copy.attr.type_, copy.attr.config) = redirected(copy.attr.type_, copy.attr.config, pmu)?;
        arguments[0] = &raw mut copy as c_long;
        let result = call(libc::SYS_perf_event_open, arguments);
        if result == -1 && *libc::__errno_location() == libc::E2BIG {
            size.write_unaligned(copy.attr.size);
        }
        Some(result)
    }
}

/// Keeps `rpmu` out of perf's list of PMUs. perf opens a name such as `cycles` on each PMU that has
/// it, and would count it twice. It still finds the PMU when an event names it.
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
            if CStr::from_ptr(name.cast()) == c"rpmu" {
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
        if number == libc::SYS_getdents64 && result > 0 && IS_PERF.load(Relaxed) {
            hide_pmu(a, b as *mut u8, result as usize);
        }
        result
    }
}
