// SPDX-License-Identifier: GPL-2.0

//! The sysfs files of a device.

use super::compat;
use core::ptr;
use kernel::{
    bindings,
    fmt::{self, Write},
    page::PAGE_SIZE,
    prelude::*,
    str::{CString, Formatter},
    sync::Arc,
    types::Opaque,
};

/// A file's permissions.
pub(crate) type Mode = bindings::umode_t;

/// The one line that a file holds.
pub(crate) trait Text: Send + Sync + 'static {
    /// Is asked when the device is added, and whenever its files are refreshed.
    fn exists(&self) -> bool {
        true
    }

    /// Writes the line, without its end.
    fn show(&self, out: &mut Formatter<'_>) -> Result;

    /// Is asked once.
    fn mode(&self) -> Mode {
        0o444
    }

    /// Takes what has been written to a file whose mode allows that. May sleep.
    fn store(&self, _text: &CStr) -> Result {
        Err(EPERM)
    }
}

impl Text for CString {
    fn show(&self, out: &mut Formatter<'_>) -> Result {
        Ok(out.write_str(self.to_str()?)?)
    }
}

/// Writes ascending numbers as the kernel does, such as "0-3,8".
pub(crate) fn write_list(out: &mut Formatter<'_>, numbers: impl Iterator<Item = u32>) -> Result {
    let (mut numbers, mut separator) = (numbers.peekable(), "");
    while let Some(first) = numbers.next() {
        let mut last = first;
        while let Some(next) = numbers.next_if_eq(&(last + 1)) {
            last = next;
        }
        write!(out, "{separator}{first}")?;
        if last != first {
            write!(out, "-{last}")?;
        }
        separator = ",";
    }
    Ok(())
}

#[repr(C)]
struct File {
    /// First, so that a pointer to it, or to its own first field, is a pointer to the file.
    attribute: Opaque<bindings::device_attribute>,
    name: CString,
    text: KBox<dyn Text>,
}

/// # Safety
///
/// `attribute` must be that of a live [`File`], and `page` a sysfs buffer.
unsafe extern "C" fn show(
    _device: *mut bindings::device,
    attribute: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: By the contract. The buffer is a zeroed page, whose last byte must stay unused.
    let (text, buffer) = unsafe {
        (
            &(*attribute.cast::<File>()).text,
            core::slice::from_raw_parts_mut(page, PAGE_SIZE - 1),
        )
    };
    let mut out = Formatter::new(buffer);
    match text.show(&mut out).and_then(|()| Ok(out.write_char('\n')?)) {
        Ok(()) => out.bytes_written() as isize,
        Err(error) => error.to_errno() as isize,
    }
}

/// # Safety
///
/// `attribute` must be that of a live [`File`], and `text` a C string of `length` bytes.
unsafe extern "C" fn store(
    _device: *mut bindings::device,
    attribute: *mut bindings::device_attribute,
    text: *const c_char,
    length: usize,
) -> isize {
    // SAFETY: By the contract.
    let (file, text) = unsafe { (&*attribute.cast::<File>(), CStr::from_char_ptr(text)) };
    match file.text.store(text) {
        Ok(()) => length as isize,
        Err(error) => error.to_errno() as isize,
    }
}

/// # Safety
///
/// `attribute` must be that of a live [`File`].
unsafe extern "C" fn mode(
    _device: *mut bindings::kobject,
    attribute: *mut bindings::attribute,
    _index: c_int,
) -> bindings::umode_t {
    // SAFETY: By the contract.
    let (text, mode) = unsafe { (&(*attribute.cast::<File>()).text, (*attribute).mode) };
    match text.exists() {
        true => mode,
        false => 0,
    }
}

/// Some files in a directory.
///
/// # Invariants
///
/// `attributes` points to each of `files` and ends in null.
pub(crate) struct Group {
    directory: Option<&'static CStr>,
    files: KVec<KBox<File>>,
    attributes: KVec<*mut bindings::attribute>,
}

impl Group {
    /// An empty group in a subdirectory, or in the device's own directory.
    pub(crate) fn new(directory: Option<&'static CStr>) -> Result<Self> {
        let attributes = kernel::kvec![ptr::null_mut()]?;
        Ok(Self {
            directory,
            files: KVec::new(),
            attributes,
        })
    }

    /// Valid as long as `self` lives, wherever it moves.
    pub(super) fn first(&self) -> Option<*const bindings::attribute> {
        let first = self.attributes.first()?.cast_const();
        (!first.is_null()).then_some(first)
    }

    /// Adds a file that never changes.
    pub(crate) fn add(&mut self, name: fmt::Arguments<'_>, text: fmt::Arguments<'_>) -> Result {
        self.add_live(name, CString::try_from_fmt(text)?)
    }

    /// Adds a file whose text is made anew for each read.
    pub(crate) fn add_live(&mut self, name: fmt::Arguments<'_>, text: impl Text) -> Result {
        let (name, text) = (CString::try_from_fmt(name)?, KBox::new(text, GFP_KERNEL)?);
        let mut attribute = bindings::device_attribute::default();
        attribute.attr.name = name.as_char_ptr();
        attribute.attr.mode = text.mode();
        compat::function!(attribute, show in __bindgen_anon_1) = Some(show);
        compat::function!(attribute, store in __bindgen_anon_2) = Some(store);
        // A write may take the hotplug lock, under which some of the other files are taken away.
        #[cfg(CONFIG_DEBUG_LOCK_ALLOC)]
        {
            attribute.attr.key = match text.mode() & 0o222 {
                0 => kernel::static_lock_class!().as_ptr(),
                _ => kernel::static_lock_class!().as_ptr(),
            };
        }
        let file = KBox::new(
            File {
                attribute: Opaque::new(attribute),
                name,
                text,
            },
            GFP_KERNEL,
        )?;

        // INVARIANT: With room in both, neither insertion can fail.
        self.files.reserve(1, GFP_KERNEL)?;
        self.attributes.reserve(1, GFP_KERNEL)?;
        let pointer = ptr::from_ref::<File>(&file).cast_mut().cast();
        self.attributes
            .insert_within_capacity(self.files.len(), pointer)?;
        Ok(self.files.push_within_capacity(file)?)
    }
}

/// Groups in the form that a device takes them.
///
/// # Invariants
///
/// `pointers` points to the groups of `_shared` and to each of `raw`, and ends in null; `raw`
/// describes `_groups`.
pub(crate) struct Groups {
    pointers: KVec<*const bindings::attribute_group>,
    raw: KVec<bindings::attribute_group>,
    _groups: KVec<Group>,
    _shared: Option<Arc<Groups>>,
}

// SAFETY: The pointers are to memory that this owns, that nothing changes, and whose texts
// are `Send` and `Sync`.
unsafe impl Send for Groups {}
// SAFETY: As above.
unsafe impl Sync for Groups {}

impl Groups {
    /// Takes the groups over.
    pub(crate) fn new(groups: KVec<Group>) -> Result<Self> {
        Self::after(None, groups)
    }

    /// The same, after some groups that other devices have too.
    pub(crate) fn after(shared: Option<Arc<Self>>, mut groups: KVec<Group>) -> Result<Self> {
        let mut raw = KVec::new();
        for group in &mut groups {
            let mut entry = bindings::attribute_group {
                name: group
                    .directory
                    .map_or(ptr::null(), |name| name.as_char_ptr()),
                ..Default::default()
            };
            entry.__bindgen_anon_1.is_visible = Some(mode);
            entry.__bindgen_anon_2.attrs = group.attributes.as_mut_ptr();
            raw.push(entry, GFP_KERNEL)?;
        }
        let mut pointers = KVec::new();
        let others = shared.iter().flat_map(|shared| &shared.raw);
        for pointer in Iterator::chain(others, &raw).map(ptr::from_ref) {
            pointers.push(pointer, GFP_KERNEL)?;
        }
        pointers.push(ptr::null(), GFP_KERNEL)?;
        // INVARIANT: Moving a vector does not move its elements.
        Ok(Self {
            pointers,
            raw,
            _groups: groups,
            _shared: shared,
        })
    }

    pub(super) fn last(&self) -> Option<*const bindings::attribute_group> {
        self.raw.last().map(ptr::from_ref)
    }

    /// Valid as long as `self` lives, wherever it moves.
    pub(super) fn as_raw(&self) -> *const *const bindings::attribute_group {
        self.pointers.as_ptr()
    }
}
