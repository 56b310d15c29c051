// SPDX-License-Identifier: GPL-2.0

//! The fields of a sample, by their bits in `sample_type`.

use crate::sys::bindings;

pub(super) const IP: u64 = bindings::PERF_SAMPLE_IP as u64;
pub(super) const ADDRESS: u64 = bindings::PERF_SAMPLE_ADDR as u64;
pub(super) const SOURCE: u64 = bindings::PERF_SAMPLE_DATA_SRC as u64;
pub(super) const REGISTERS: u64 = bindings::PERF_SAMPLE_REGS_INTR as u64;
pub(super) const TRANSACTION: u64 = bindings::PERF_SAMPLE_TRANSACTION as u64;
pub(super) const WEIGHT_STRUCT: u64 = bindings::PERF_SAMPLE_WEIGHT_STRUCT as u64;
pub(super) const WEIGHT: u64 = bindings::PERF_SAMPLE_WEIGHT as u64 | WEIGHT_STRUCT;
/// What perf works out from the data's address.
pub(super) const FROM_ADDRESS: u64 =
    (bindings::PERF_SAMPLE_PHYS_ADDR | bindings::PERF_SAMPLE_DATA_PAGE_SIZE) as u64;
/// All that tells of an access to memory.
pub(super) const MEMORY: u64 = ADDRESS | FROM_ADDRESS | SOURCE | WEIGHT | TRANSACTION;
/// What is the same for all samples that one task gives an event on one CPU.
pub(super) const ORIGIN: u64 = (bindings::PERF_SAMPLE_TID
    | bindings::PERF_SAMPLE_ID
    | bindings::PERF_SAMPLE_IDENTIFIER
    | bindings::PERF_SAMPLE_CPU) as u64;
pub(super) const CALLCHAIN: u64 = bindings::PERF_SAMPLE_CALLCHAIN as u64;
pub(super) const COUNTS: u64 = bindings::PERF_SAMPLE_READ as u64;
pub(super) const TIME: u64 = bindings::PERF_SAMPLE_TIME as u64;
/// What perf finds by way of the stack pointer.
pub(super) const UNWINDING: u64 =
    (bindings::PERF_SAMPLE_CALLCHAIN | bindings::PERF_SAMPLE_STACK_USER) as u64;
