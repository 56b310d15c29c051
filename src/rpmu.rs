// SPDX-License-Identifier: GPL-2.0

//! A perf driver for the core counters of AMD and Intel CPUs, and for the uncore of Intel's Xeons.

// Each of these uses only those above it, and the last two never use each other.
#[deny(unsafe_code)]
mod supported;

mod sys;

#[deny(unsafe_code)]
mod counter;

#[deny(unsafe_code)]
mod assign;

#[deny(unsafe_code)]
mod format;

#[deny(unsafe_code)]
mod notice;

#[deny(unsafe_code)]
mod cpu;

#[deny(unsafe_code)]
mod uncore;

use kernel::{prelude::*, str::CString};
use sys::compat;

macro_rules! declare {
    ($flag:tt, $off:tt, $on:tt) => {
        module! {
            type: Rpmu,
            name: "rpmu",
            description: "x86 core and uncore PMU driver",
            license: "GPL",
            params: {
                max_cpu_percent: u32 {
                    default: 25,
                    description: "Share of a CPU's time that sampling may take (1 to 50, default 25)",
                },
                max_sample_rate: u32 {
                    default: 100000,
                    description: "Overflows per second on a CPU (250 to 1000000, default 100000)",
                },
                unlisted_cpu: $flag {
                    default: $off,
                    description: "Count architectural events on an unlisted model before perfmon 5",
                },
                allow_tsx_force_abort: $flag {
                    default: $on,
                    description: "Use Skylake's fourth counter, which makes transactions abort (default 1)",
                },
                user_rdpmc: $flag {
                    default: $on,
                    description: "After a take-over, allow rdpmc to a task that maps an event (default 1)",
                },
                take_over: $flag {
                    default: $off,
                    description: "Take the place of the built-in driver until unloaded (default 0)",
                },
            },
        }
    };
}
compat::with_flag!(declare);

/// Either half loads without the other, but a take-over needs the core PMU.
struct Rpmu {
    _uncore: Option<Pin<KBox<uncore::Driver>>>,
    _cpu: Option<cpu::Driver>,
}

/// `ENODEV` means that this half has nothing to drive.
fn optional<T>(half: Result<T>) -> Result<Option<T>> {
    match half {
        Err(error) if error == ENODEV => Ok(None),
        other => other.map(Some),
    }
}

fn options() -> Result<cpu::Options> {
    let max_cpu_percent = compat::parameter(module_parameters::max_cpu_percent.value());
    let max_sample_rate = compat::parameter(module_parameters::max_sample_rate.value());
    let flags = [
        module_parameters::unlisted_cpu.value(),
        module_parameters::allow_tsx_force_abort.value(),
        module_parameters::user_rdpmc.value(),
        module_parameters::take_over.value(),
    ]
    .map(compat::is_on);
    let [unlisted_cpu, allow_tsx_force_abort, user_rdpmc, take_over] = flags;
    let digits = flags.map(u8::from);
    Ok(cpu::Options {
        limits: cpu::Limits::new(max_cpu_percent, max_sample_rate)?,
        unlisted_cpu,
        allow_tsx_force_abort,
        user_rdpmc,
        take_over,
        // The kernel crate's parameters are not in sysfs.
        text: CString::try_from_fmt(fmt!(
            "max_cpu_percent={} max_sample_rate={} unlisted_cpu={} allow_tsx_force_abort={} \
             user_rdpmc={} take_over={}",
            max_cpu_percent,
            max_sample_rate,
            digits[0],
            digits[1],
            digits[2],
            digits[3]
        ))?,
    })
}

impl kernel::Module for Rpmu {
    fn init(module: &'static ThisModule) -> Result<Self> {
        let options = options()?;
        sys::x86::set_up_clock();
        let mut perf = sys::perf::Subsystem::find(module)?;
        let cpu = match options.take_over {
            true => Some(cpu::Driver::new(&mut perf, options)?),
            false => optional(cpu::Driver::new(&mut perf, options))?,
        };
        let uncore = optional(uncore::Driver::new(&perf))?;
        if cpu.is_none() && uncore.is_none() {
            return Err(ENODEV);
        }
        Ok(Self {
            _uncore: uncore,
            _cpu: cpu,
        })
    }
}
