// SPDX-License-Identifier: GPL-2.0

//! The PMUs of the built-in core driver.

use super::{barrier::insist, holders::Holders, settings::Setting};
use crate::sys::{bindings, sysfs::Group};
use core::ptr::{self, NonNull};
use kernel::{bindings as core_bindings, error::to_result, prelude::*};

/// The names that they can have. The main one comes first, and a hybrid's are in the order of their
/// types.
pub(super) const NAMES: [&CStr; 4] = [c"cpu", c"cpu_core", c"cpu_atom", c"cpu_lowpower"];

type Operation = Option<unsafe extern "C" fn(*mut bindings::pmu)>;

/// The settings that it has on this CPU.
#[derive(Clone, Copy, Default)]
pub(crate) struct Settings {
    /// Who may use that instruction: nobody at 0, a task that maps an event at 1, and all at 2.
    pub(crate) rdpmc: Option<Setting>,
    /// Whether the counters stand still in SMM.
    pub(crate) freeze_on_smi: Option<Setting>,
    /// Whether counter 3 may be used at the cost of transactions.
    pub(crate) allow_tsx_force_abort: Option<Setting>,
}

impl Settings {
    /// Those that it has.
    pub(crate) fn all(self) -> impl Iterator<Item = Setting> + Clone {
        [self.rdpmc, self.freeze_on_smi, self.allow_tsx_force_abort]
            .into_iter()
            .flatten()
    }
}

/// The driver, on a host where it has come up.
///
/// # Invariants
///
/// The PMUs differ from each other and are never freed. `enable` and `disable` are the operations of
/// each.
#[derive(Clone, Copy)]
pub(crate) struct BuiltIn {
    pmus: [Option<NonNull<bindings::pmu>>; NAMES.len()],
    enable: Operation,
    disable: Operation,
    /// They outlast its PMUs.
    pub(crate) settings: Settings,
}

// SAFETY: The pointers are to what the kernel keeps for good, and does its own locking of.
unsafe impl Send for BuiltIn {}
// SAFETY: As above.
unsafe impl Sync for BuiltIn {}

/// A PMU's directory in sysfs.
///
/// # Safety
///
/// `pmu` must be registered, with a device.
pub(in crate::sys::perf) unsafe fn directory(
    pmu: *mut bindings::pmu,
) -> *mut core_bindings::kobject {
    // SAFETY: By the contract.
    unsafe { &raw mut (*(*pmu).dev.cast::<core_bindings::device>()).kobj }
}

extern "C" fn do_nothing(_pmu: *mut bindings::pmu) {}

impl BuiltIn {
    /// # Safety
    ///
    /// `pmus` must be the built-in PMUs with the [`NAMES`], found by their devices.
    pub(super) unsafe fn new(pmus: [Option<NonNull<bindings::pmu>>; NAMES.len()]) -> Option<Self> {
        let main = pmus.iter().flatten().next()?.as_ptr();
        // SAFETY: By the contract. These three files are statics, and the same for every PMU.
        unsafe {
            let find = |name| Setting::find(directory(main), name);
            // INVARIANT: A hybrid's PMUs are copies of one.
            Some(Self {
                pmus,
                enable: (*main).pmu_enable,
                disable: (*main).pmu_disable,
                settings: Settings {
                    rdpmc: find(c"rdpmc"),
                    freeze_on_smi: find(c"freeze_on_smi"),
                    allow_tsx_force_abort: find(c"allow_tsx_force_abort"),
                },
            })
        }
    }

    pub(super) fn pmus(&self) -> impl DoubleEndedIterator<Item = *mut bindings::pmu> + Clone {
        self.pmus.into_iter().flatten().map(NonNull::as_ptr)
    }

    /// The time from one rotation to the next, which root can change, of the PMU with this name.
    pub(crate) fn rotation_ms(&self, name: &CStr) -> Option<c_int> {
        let pmu = self.pmus[NAMES.iter().position(|&own| own == name)?]?;
        // SAFETY: By the invariant.
        Some(unsafe { (*pmu.as_ptr()).hrtimer_interval_ms })
    }

    /// Who has its events.
    pub(crate) fn holders(&self) -> Holders {
        // SAFETY: By the invariant. A PMU that has been taken away keeps its empty list, and only the
        // module's own unloading registers it again.
        unsafe { Holders::find(self.pmus(), core::iter::empty()) }
    }

    /// Keeps perf from disabling and enabling its PMUs, which writes the global control register even
    /// while they have no event. They must have none for as long as they are muted.
    ///
    /// perf calls these operations with interrupts off, so unregistering any PMU waits for them.
    pub(crate) fn set_muted(&self, is_muted: bool) {
        let stub: Operation = Some(do_nothing);
        let (enable, disable) = match is_muted {
            true => (stub, stub),
            false => (self.enable, self.disable),
        };
        for pmu in self.pmus() {
            // SAFETY: By the invariant. Each write is one instruction, and the driver copes with a
            // call of either operation without the other.
            unsafe {
                (&raw mut (*pmu).pmu_enable).write_volatile(enable);
                (&raw mut (*pmu).pmu_disable).write_volatile(disable);
            }
        }
    }

    /// Waits until it is not in the middle of giving the counters back.
    ///
    /// It frees their reservation first, and only then takes its own debug store area off each CPU,
    /// which would take ours off. It does both under a lock that it also takes for a first event. The
    /// caller has the counters, so that event fails.
    pub(crate) fn wait_for_release(&self) {
        let mut attr = bindings::perf_event_attr {
            type_: bindings::PERF_TYPE_RAW,
            size: size_of::<bindings::perf_event_attr>() as u32,
            ..Zeroable::zeroed()
        };
        attr.set_disabled(1);
        // perf keeps a context only for an event with a handler.
        extern "C" fn ignore(
            _: *mut bindings::perf_event,
            _: *mut bindings::perf_sample_data,
            _: *mut bindings::pt_regs,
        ) {
        }
        // SAFETY: The attributes are valid, the task is alive, and any event is ours to release.
        unsafe {
            let task = current!().as_ptr().cast();
            let event = bindings::perf_event_create_kernel_counter(
                &mut attr,
                -1,
                task,
                Some(ignore),
                waiting(),
            );
            if let Ok(event) = kernel::error::from_err_ptr(event) {
                bindings::perf_event_release_kernel(event);
            }
        }
    }
}

/// The context of the event of [`BuiltIn::wait_for_release`], which is not to be given way.
pub(super) fn waiting() -> *mut c_void {
    static MARK: u8 = 0;
    (&raw const MARK).cast_mut().cast()
}

/// A file of ours in the place of one of the built-in driver's, in the directory of each of its PMUs.
pub(crate) struct Substitute {
    built_in: BuiltIn,
    setting: Setting,
    file: Group,
}

// SAFETY: Nothing changes the group, and its text is `Send` and `Sync`.
unsafe impl Send for Substitute {}
// SAFETY: As above.
unsafe impl Sync for Substitute {}

impl Substitute {
    /// `file` has one file, with the name of `setting`. Fails if the PMUs have been taken away.
    pub(crate) fn new(built_in: BuiltIn, setting: Setting, file: Group) -> Result<Self> {
        let this = Self {
            built_in,
            setting,
            file,
        };
        this.put(this.file.first().ok_or(ENOENT)?)?;
        Ok(this)
    }

    fn put(&self, attribute: *const core_bindings::attribute) -> Result {
        // SAFETY: The PMUs are never freed, and only the module takes their devices away. sysfs finds
        // a file by the attribute's name, and waits for those who use it. `drop` takes ours away.
        self.built_in.pmus().try_for_each(|pmu| unsafe {
            if (*pmu).dev.is_null() {
                return Err(ENODEV);
            }
            core_bindings::sysfs_remove_file_ns(directory(pmu), attribute, ptr::null());
            let add =
                || core_bindings::sysfs_create_file_ns(directory(pmu), attribute, ptr::null());
            insist(|| to_result(add()))
        })
    }
}

impl Drop for Substitute {
    fn drop(&mut self) {
        // The name has just been freed, so only memory can be lacking.
        let _ = self.put(self.setting.as_raw());
    }
}
