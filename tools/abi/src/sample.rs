// SPDX-License-Identifier: GPL-2.0

//! A `PERF_RECORD_SAMPLE`.

use crate::event::Attr;
use crate::reading::{self, word_if};
use perf_event_open_sys::bindings as perf;

/// The bits of `sample_type` that [`Sample::parse`] knows.
pub(crate) const FIELDS: u32 = perf::PERF_SAMPLE_IP
    | perf::PERF_SAMPLE_TID
    | perf::PERF_SAMPLE_TIME
    | perf::PERF_SAMPLE_ADDR
    | perf::PERF_SAMPLE_CPU
    | perf::PERF_SAMPLE_PERIOD
    | perf::PERF_SAMPLE_READ
    | perf::PERF_SAMPLE_CALLCHAIN
    | perf::PERF_SAMPLE_RAW
    | perf::PERF_SAMPLE_BRANCH_STACK
    | perf::PERF_SAMPLE_WEIGHT_STRUCT
    | perf::PERF_SAMPLE_DATA_SRC
    | perf::PERF_SAMPLE_REGS_INTR
    | perf::PERF_SAMPLE_CGROUP;

/// In `branch_sample_type`: the event is counted between branches.
pub const BRANCH_COUNTERS: u32 = 1 << 19;

/// A sample. A field that `sample_type` leaves out is 0 or empty.
#[derive(Debug)]
pub struct Sample {
    /// The instruction pointer.
    pub ip: u64,
    /// Whether `ip` is the instruction that caused the event.
    pub is_exact: bool,
    /// The process.
    pub pid: u32,
    /// In nanoseconds.
    pub time: u64,
    /// The address of the data that was accessed.
    pub address: u64,
    /// Where it was taken.
    pub cpu: u32,
    /// How many events the sample stands for.
    pub period: u64,
    /// The count of the event, or of each event in its group.
    pub counts: Vec<u64>,
    /// Innermost first, with perf's `PERF_CONTEXT_*` markers.
    pub callchain: Vec<u64>,
    /// The raw data, with its size in the first four bytes.
    pub raw: Vec<u64>,
    /// Newest first.
    pub branches: Vec<Branch>,
    /// For each of those, its group's counts since the one before, if the event has [`BRANCH_COUNTERS`].
    pub branch_counts: Vec<u64>,
    /// A `union perf_sample_weight`.
    pub weight: u64,
    /// A `union perf_mem_data_src`.
    pub source: u64,
    /// The registers of `sample_regs_intr`, in the order of their bits.
    pub registers: Vec<u64>,
    /// The ID of the task's cgroup.
    pub cgroup: u64,
}

/// An entry of a branch stack.
#[derive(Debug)]
pub struct Branch {
    /// The address of the branch instruction.
    pub from: u64,
    /// Its target.
    pub to: u64,
    /// The bit fields of `struct perf_branch_entry`.
    pub flags: u64,
}

impl Branch {
    /// Its `PERF_BR_*` type.
    pub fn branch_type(&self) -> u64 {
        (self.flags >> 20) & 0xf
    }
}

fn list(length: u64, words: &mut impl Iterator<Item = u64>) -> Option<Vec<u64>> {
    (0..length).map(|_| words.next()).collect()
}

impl Sample {
    /// Whether `ip` is an address of the kernel.
    pub fn is_in_kernel(&self) -> bool {
        self.ip >> 63 == 1
    }

    /// Reads what follows a header with these `misc` flags. `None` unless it has the length that
    /// `attr` calls for.
    pub(crate) fn parse(
        attr: &Attr,
        misc: u16,
        words: &mut impl Iterator<Item = u64>,
    ) -> Option<Self> {
        let fields = attr.sample_type;
        let has = |field: u32| fields & u64::from(field) != 0;
        let depth;
        let has_counts = attr.branch_sample_type & u64::from(BRANCH_COUNTERS) != 0;
        // In the order of the record.
        let sample = Self {
            is_exact: u32::from(misc) & perf::PERF_RECORD_MISC_EXACT_IP != 0,
            ip: word_if(fields, perf::PERF_SAMPLE_IP, words)?,
            pid: word_if(fields, perf::PERF_SAMPLE_TID, words)? as u32,
            time: word_if(fields, perf::PERF_SAMPLE_TIME, words)?,
            address: word_if(fields, perf::PERF_SAMPLE_ADDR, words)?,
            cpu: word_if(fields, perf::PERF_SAMPLE_CPU, words)? as u32,
            period: word_if(fields, perf::PERF_SAMPLE_PERIOD, words)?,
            counts: match has(perf::PERF_SAMPLE_READ) {
                true => reading::parse(attr.read_format, words)?
                    .iter()
                    .map(|reading| reading.count)
                    .collect(),
                false => Vec::new(),
            },
            callchain: list(word_if(fields, perf::PERF_SAMPLE_CALLCHAIN, words)?, words)?,
            raw: match has(perf::PERF_SAMPLE_RAW) {
                true => {
                    let first = words.next()?;
                    [vec![first], list(u64::from(first as u32) / 8, words)?].concat()
                }
                false => Vec::new(),
            },
            branches: {
                depth = word_if(fields, perf::PERF_SAMPLE_BRANCH_STACK, words)?;
                0..depth
            }
            .map(|_| {
                Some(Branch {
                    from: words.next()?,
                    to: words.next()?,
                    flags: words.next()?,
                })
            })
            .collect::<Option<_>>()?,
            branch_counts: list(if has_counts { depth } else { 0 }, words)?,
            weight: word_if(fields, perf::PERF_SAMPLE_WEIGHT_STRUCT, words)?,
            source: word_if(fields, perf::PERF_SAMPLE_DATA_SRC, words)?,
            // Their ABI comes first, which is 0 if there are none.
            registers: match word_if(fields, perf::PERF_SAMPLE_REGS_INTR, words)? {
                0 => Vec::new(),
                _ => list(attr.sample_regs_intr.count_ones().into(), words)?,
            },
            cgroup: word_if(fields, perf::PERF_SAMPLE_CGROUP, words)?,
        };
        words.next().is_none().then_some(sample)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_is_read_in_its_place_and_a_wrong_length_is_refused() {
        let attr = Attr {
            sample_type: FIELDS.into(),
            sample_regs_intr: 0b101,
            ..Default::default()
        };
        let words = [
            10, 11, 8, 12, 9, 13, 14, 2, 15, 16, 12, 17, 1, 18, 19, 20, 21, 22, 2, 23, 24, 25,
        ];
        let parse = |words: &[u64]| Sample::parse(&attr, 1 << 14, &mut words.iter().copied());
        let sample = parse(&words).unwrap();
        assert_eq!(
            (sample.ip, sample.pid, sample.address, sample.period),
            (10, 11, 12, 13)
        );
        assert_eq!(
            (sample.weight, sample.source, sample.is_exact),
            (21, 22, true)
        );
        assert_eq!((sample.time, sample.cpu, sample.cgroup), (8, 9, 25));
        let Branch { from, to, flags } = sample.branches[0];
        assert_eq!((from, to, flags), (18, 19, 20));
        assert_eq!(
            [
                sample.counts,
                sample.callchain,
                sample.raw,
                sample.registers
            ],
            [&[14][..], &[15, 16], &[12, 17], &[23, 24]]
        );
        assert!((0..words.len()).all(|length| parse(&words[..length]).is_none()));
        assert!(parse(&[&words[..], &[0]].concat()).is_none());
    }
}
