// SPDX-License-Identifier: GPL-2.0

//! Code whose every instruction is known.

use std::ops::Range;

/// Defines a function with a frame, which repeats `$body` as often as its argument says.
macro_rules! repeat {
    ($name:ident, $end:ident, $body:literal) => {
        std::arch::global_asm!(
            ".text",
            concat!(".globl ", stringify!($name), ", ", stringify!($end)),
            concat!(".type ", stringify!($name), ", @function"),
            concat!(stringify!($name), ":"),
            "push rbp; mov rbp, rsp",
            concat!("2: ", $body, "; dec rdi; jnz 2b"),
            "pop rbp; ret",
            concat!(".size ", stringify!($name), ", . - ", stringify!($name)),
            concat!(stringify!($end), ":"),
        );
        extern "C" {
            fn $name(times: u64, argument: u64);
            fn $end();
        }
    };
}

repeat!(three_parts, three_parts_end, "");
repeat!(one_part, one_part_end, "");
repeat!(
    calls_one_part,
    calls_one_part_end,
    "push rdi; mov rdi, rsi; call one_part; pop rdi"
);
repeat!(calls_getppid, calls_getppid_end, "mov eax, 110; syscall");

// One system call, and one load from a page that is thrown away after each.
std::arch::global_asm!(
    ".text",
    ".globl one_syscall, after_syscall, one_load",
    "one_syscall: mov eax, 110; syscall",
    "after_syscall: ret",
    "one_load: mov al, [rdi]; ret",
);
extern "C" {
    fn one_syscall();
    fn after_syscall();
    fn one_load(address: *const u8);
}

/// Ways into the kernel, each with the address at which the task is while it is in there.
pub fn kernel_entries() -> [(fn(), u64); 2] {
    const PAGE: usize = 4096;
    #[repr(align(4096))]
    struct Page([u8; PAGE]);
    static mut UNTOUCHED: Page = Page([0; PAGE]);

    // SAFETY: The function follows the C calling convention.
    let system_call = || unsafe { one_syscall() };
    // SAFETY: Likewise. The page holds zeros, before it is thrown away and after.
    let page_fault = || unsafe {
        let page = &raw mut UNTOUCHED.0;
        one_load(page.cast());
        libc::madvise(page.cast(), PAGE, libc::MADV_DONTNEED);
    };
    [
        (system_call, after_syscall as usize as u64),
        (page_fault, one_load as usize as u64),
    ]
}

/// Runs this many instructions and a few more. Half of them are branches.
pub fn spin(instructions: u64) {
    // SAFETY: The function follows the C calling convention, as do the others here.
    unsafe { one_part(instructions.div_ceil(2).max(1), 0) }
}

/// The same as [`spin`], one call deeper.
pub fn spin_nested(instructions: u64) {
    // SAFETY: As in `spin`.
    unsafe { calls_one_part(1, instructions.div_ceil(2).max(1)) }
}

/// Makes this many system calls, with four user-mode instructions each.
pub fn syscalls(calls: u64) {
    // SAFETY: As in `spin`.
    unsafe { calls_getppid(calls.max(1), 0) }
}

/// Runs `unit` instructions in one function, and three times as many in another.
pub fn three_to_one(unit: u64) {
    // SAFETY: As in `spin`.
    unsafe { three_parts(3 * unit.div_ceil(2).max(1), 0) };
    spin(unit);
}

macro_rules! addresses {
    ($($function:ident: $start:ident..$end:ident,)*) => {$(
        pub fn $function() -> Range<u64> {
            $start as usize as u64..$end as usize as u64
        }
    )*};
}

addresses! {
    three_parts_code: three_parts..three_parts_end,
    spin_code: one_part..one_part_end,
    nesting_code: calls_one_part..calls_one_part_end,
    syscall_code: calls_getppid..calls_getppid_end,
}

/// Has the last CPU read so many cache lines from its own memory, and so many from that of CPU 0. The model takes
/// each non-temporal load for a read from memory.
pub fn read_lines(lines: [u64; 2]) {
    const MPOL_LOCAL: i32 = 4;
    let last = super::os::cpu_count() - 1;
    for (home, lines) in [last, 0].into_iter().zip(lines).filter(|own| own.1 != 0) {
        super::os::pin(home);
        let mut page = memmap2::MmapMut::map_anon(4096).unwrap();
        // SAFETY: The page is mapped. With a policy of its own, NUMA balancing leaves it where it is.
        super::os::check(unsafe {
            libc::syscall(libc::SYS_mbind, page.as_ptr(), 4096, MPOL_LOCAL, 0, 0, 0)
        })
        .unwrap();
        page.fill(1);
        super::os::pin(last);
        // SAFETY: The page can be read, and is aligned.
        unsafe {
            std::arch::asm!(
                "2: movntdqa {data}, [{page}]",
                "dec {lines}",
                "jnz 2b",
                page = in(reg) page.as_ptr(),
                lines = inout(reg) lines => _,
                data = out(xmm_reg) _,
            );
        }
    }
}

/// Until the result is dropped.
pub fn keep_every_cpu_busy() -> Vec<super::os::Undo> {
    let spinner = |cpu| {
        let child = super::os::spawn(|| {
            super::os::pin(cpu);
            loop {
                spin(1_000_000);
            }
        });
        super::os::Undo::new(|| child.kill())
    };
    (0..super::os::cpu_count()).map(spinner).collect()
}
