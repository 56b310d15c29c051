// SPDX-License-Identifier: GPL-2.0

//! An event's mapping: its control page, and the ring buffer behind that.

use crate::event::{Attr, Event};
use crate::sample::{self, Sample};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings as perf;
use std::io::{self, ErrorKind};
use std::sync::atomic::{fence, Ordering};

const PAGE: usize = 4096;

/// Executes `rdpmc`. The kernel kills a task that it has not allowed to.
pub fn rdpmc(operand: u32) -> u64 {
    let (low, high): (u64, u64);
    // SAFETY: The instruction writes only these registers.
    unsafe { std::arch::asm!("rdpmc", in("ecx") operand, out("rax") low, out("rdx") high) };
    (high << 32) | low
}

/// What a ring holds.
#[derive(Debug)]
pub enum Record {
    /// A `PERF_RECORD_SAMPLE`.
    Sample(Box<Sample>),
    /// The `PERF_RECORD_*` type of any other, and what follows its header.
    Other(u32, Vec<u64>),
}

/// The mapping. It keeps its event alive.
pub struct Ring {
    mapping: MmapRaw,
    attr: Attr,
}

/// Reads a field of the control page.
macro_rules! field {
    ($ring:expr, $($field:ident).+) => {
        // SAFETY: The mapping starts with that page.
        unsafe { (&raw const (*$ring.page()).$($field).+).read_volatile() }
    };
}

impl Ring {
    /// Maps a buffer of 2 to the power of `order` pages.
    pub fn new(event: &Event, order: u8) -> io::Result<Self> {
        let mapping = MmapOptions::new()
            .len(PAGE + (PAGE << order))
            .map_raw(event)?;
        Ok(Self {
            mapping,
            attr: *event.attr(),
        })
    }

    fn page(&self) -> *mut perf::perf_event_mmap_page {
        self.mapping.as_mut_ptr().cast()
    }

    /// The word at a position that is not yet wrapped round the buffer.
    fn word(&self, position: u64) -> u64 {
        let offset = (position as usize & !7) % (self.mapping.len() - PAGE);
        // SAFETY: The offset is aligned, and inside the mapping.
        unsafe {
            self.mapping
                .as_ptr()
                .add(PAGE + offset)
                .cast::<u64>()
                .read_volatile()
        }
    }

    /// Takes the samples that have come since the last call, and drops all other records.
    pub fn take(&mut self) -> io::Result<Vec<Sample>> {
        let sample = |record| match record {
            Record::Sample(sample) => Some(*sample),
            Record::Other(..) => None,
        };
        Ok(self.take_all()?.into_iter().filter_map(sample).collect())
    }

    /// Takes the records that have come since the last call.
    pub fn take_all(&mut self) -> io::Result<Vec<Record>> {
        if self.attr.sample_type & !u64::from(sample::FIELDS) != 0 {
            return Err(io::Error::new(
                ErrorKind::Unsupported,
                "sample_type has an unknown field",
            ));
        }
        let malformed = || io::Error::new(ErrorKind::InvalidData, "a record has a wrong size");
        let (mut tail, head) = (field!(self, data_tail), field!(self, data_head));
        fence(Ordering::Acquire);
        let mut records = Vec::new();
        while tail < head {
            let header = self.word(tail);
            let (record_type, misc, size) = (header as u32, (header >> 32) as u16, header >> 48);
            if !(8..=head - tail).contains(&size) {
                return Err(malformed());
            }
            let mut words = (tail + 8..tail + size)
                .step_by(8)
                .map(|position| self.word(position));
            if record_type == perf::PERF_RECORD_SAMPLE {
                let sample = Sample::parse(&self.attr, misc, &mut words).ok_or_else(malformed)?;
                records.push(Record::Sample(sample.into()));
            } else {
                records.push(Record::Other(record_type, words.collect()));
            }
            tail += size;
        }
        fence(Ordering::SeqCst);
        // SAFETY: The mapping starts with that page, and this field is user space's to write.
        unsafe { (&raw mut (*self.page()).data_tail).write_volatile(tail) };
        Ok(records)
    }

    /// The operand for [`rdpmc`], or `None` if the page does not offer the instruction.
    pub fn rdpmc_operand(&self) -> Option<u32> {
        const CAP_USER_RDPMC: u64 = 1 << 2;
        let is_offered = field!(self, __bindgen_anon_1.capabilities) & CAP_USER_RDPMC != 0;
        field!(self, index).checked_sub(1).filter(|_| is_offered)
    }

    /// The event's count by [`rdpmc`], in the way of perf_event_open(2).
    pub fn rdpmc(&self) -> Option<u64> {
        loop {
            let sequence = field!(self, lock);
            let offset = field!(self, offset);
            let unused = 64 - u32::from(field!(self, pmc_width));
            let value =
                (rdpmc(self.rdpmc_operand()?).wrapping_shl(unused) as i64).wrapping_shr(unused);
            if field!(self, lock) == sequence {
                return Some(offset.wrapping_add(value) as u64);
            }
        }
    }
}
