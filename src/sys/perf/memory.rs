// SPDX-License-Identifier: GPL-2.0

//! The values of `union perf_mem_data_src`, each in its place. A level of the memory hierarchy has an
//! `OLD_` bit, a `LEVEL_` number, or both.

use crate::sys::bindings;

macro_rules! values {
    ($($field:ident { $($name:ident = $($value:ident)|+;)* })*) => {
        kernel::macros::paste! {$($(
            pub(crate) const $name: u64 = ($(bindings::[<PERF_MEM_ $field _ $value>] as u64)|+)
                << bindings::[<PERF_MEM_ $field _SHIFT>];
        )*)*}
    };
}

values! {
    OP { NO_OPERATION = NA; LOAD = LOAD; STORE = STORE; }
    LVL {
        OLD_UNKNOWN = NA; HIT = HIT; MISS = MISS; OLD_L1 = L1; OLD_FILL_BUFFER = LFB; OLD_L2 = L2;
        OLD_L3 = L3; OLD_RAM = LOC_RAM; OLD_REMOTE_RAM = REM_RAM1; OLD_REMOTE_CACHE = REM_CCE1;
        OLD_IO = IO; OLD_UNCACHED = UNC;
    }
    LVLNUM {
        LEVEL_L0 = L0; LEVEL_L1 = L1; LEVEL_FILL_BUFFER = LFB; LEVEL_L2 = L2; LEVEL_L2_MISS_BUFFER = L2_MHB;
        LEVEL_L3 = L3; LEVEL_L4 = L4; LEVEL_MEMORY_SIDE_CACHE = MSC; LEVEL_ANY_CACHE = ANY_CACHE;
        LEVEL_RAM = RAM; LEVEL_PERSISTENT = PMEM; LEVEL_UNKNOWN = NA;
    }
    REMOTE { REMOTE = REMOTE; }
    SNOOP { SNOOP_UNKNOWN = NA; NO_SNOOP = NONE; SNOOP_HIT = HIT; SNOOP_MISS = MISS; SNOOP_MODIFIED = HITM; }
    SNOOPX { SNOOP_FORWARD = FWD; }
    LOCK { LOCK_UNKNOWN = NA; LOCKED = LOCKED; }
    TLB { TLB_UNKNOWN = NA; TLB_HIT = HIT | L1 | L2; TLB_MISS = MISS | L2; }
    BLK { NOT_BLOCKED = NA; BLOCKED_BY_DATA = DATA; BLOCKED_BY_ADDRESS = ADDR; }
}

/// A hit in each level that has both.
pub(crate) const L1: u64 = HIT | OLD_L1 | LEVEL_L1;
pub(crate) const FILL_BUFFER: u64 = HIT | OLD_FILL_BUFFER | LEVEL_FILL_BUFFER;
pub(crate) const L2: u64 = HIT | OLD_L2 | LEVEL_L2;
pub(crate) const L3: u64 = HIT | OLD_L3 | LEVEL_L3;
pub(crate) const RAM: u64 = HIT | OLD_RAM | LEVEL_RAM;

/// perf numbers the regions as Intel's records do.
pub(crate) const fn region(number: u64) -> u64 {
    number << bindings::PERF_MEM_REGION_SHIFT
}

/// Nothing is known beyond the operation and the old level.
pub(crate) const NOTHING_ELSE: u64 = LEVEL_UNKNOWN | SNOOP_UNKNOWN | LOCK_UNKNOWN | TLB_UNKNOWN;
