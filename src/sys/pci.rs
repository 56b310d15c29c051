// SPDX-License-Identifier: GPL-2.0

//! PCI functions that are looked up instead of bound to.

use super::{
    bindings::{
        rpmu_pci_domain_nr, rpmu_pci_is_unbound_in_root, rpmu_pci_map_config, rpmu_pci_map_memory,
        rpmu_pci_node,
    },
    topology::NumaNode,
};
use crate::supported::monitoring;
use core::{
    ops::{Deref, Range},
    ptr::{self, NonNull},
};
use kernel::{bindings, ffi::c_void};

/// Where a function is.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Location {
    /// What Linux calls its domain.
    pub(crate) segment: u32,
    /// The bus in that segment.
    pub(crate) bus: u8,
    /// From 0 to 31.
    pub(crate) device: u8,
    /// From 0 to 7.
    pub(crate) function: u8,
}

/// A PCI function.
///
/// # Invariants
///
/// This holds a reference to the `pci_dev`.
pub(crate) struct Function(NonNull<bindings::pci_dev>);

// SAFETY: Any thread may drop the reference.
unsafe impl Send for Function {}
// SAFETY: The PCI core serialises what needs it.
unsafe impl Sync for Function {}

impl Function {
    /// The function at `location`, if there is one.
    pub(crate) fn at(location: Location) -> Option<Self> {
        let Location {
            segment,
            bus,
            device,
            function,
        } = location;
        let devfn = (u32::from(device) << 3) | u32::from(function);
        // SAFETY: No preconditions.
        let raw =
            unsafe { bindings::pci_get_domain_bus_and_slot(segment as i32, bus.into(), devfn) };
        // INVARIANT: The lookup takes a reference.
        NonNull::new(raw).map(Self)
    }

    /// Every function with these IDs.
    pub(crate) fn find(vendor: u16, device: u16) -> impl Iterator<Item = Location> {
        let next = move |previous: Option<Self>| {
            // The lookup drops the reference to the previous one.
            let from = previous.map_or(ptr::null_mut(), |f| {
                core::mem::ManuallyDrop::new(f).0.as_ptr()
            });
            // SAFETY: `from` is null or carries a reference.
            let raw = unsafe { bindings::pci_get_device(vendor.into(), device.into(), from) };
            // INVARIANT: The lookup takes a reference.
            NonNull::new(raw).map(Self)
        };
        let mut current = None;
        core::iter::from_fn(move || {
            current = next(current.take());
            current.as_ref().map(Self::location)
        })
        .fuse()
    }

    fn location(&self) -> Location {
        let raw = self.0.as_ptr();
        // SAFETY: By the invariant the function is alive, and it keeps its bus so.
        let (segment, bus, devfn) = unsafe {
            (
                rpmu_pci_domain_nr(raw.cast()),
                (*(*raw).bus).number,
                (*raw).devfn as u8,
            )
        };
        Location {
            segment: segment as u32,
            bus,
            device: devfn >> 3,
            function: devfn & 7,
        }
    }

    /// Reads a dword of configuration space.
    pub(crate) fn read(&self, offset: u16) -> Option<u32> {
        let mut value = 0;
        // SAFETY: By the invariant the function is alive, and `value` is writable.
        let status =
            unsafe { bindings::pci_read_config_dword(self.0.as_ptr(), offset.into(), &mut value) };
        (status == 0).then_some(value)
    }

    /// The offsets of the extended capabilities with an ID.
    pub(crate) fn extended_capabilities(self, id: u16) -> impl Iterator<Item = u16> {
        // More than there is room for means that the list is a ring.
        const MOST: usize = (0x1000 - 0x100) / 8;
        let mut offset = 0;
        let next = move || {
            let function = &self;
            // SAFETY: By the invariant the function is alive.
            offset = unsafe {
                bindings::pci_find_next_ext_capability(function.0.as_ptr(), offset, id.into())
            };
            (offset != 0).then_some(offset)
        };
        core::iter::from_fn(next).take(MOST)
    }

    /// The node that firmware has put the function's bus on.
    pub(crate) fn node(&self) -> Option<NumaNode> {
        // SAFETY: By the invariant the function is alive.
        let node = unsafe { rpmu_pci_node(self.0.as_ptr().cast()) };
        (node >= 0).then_some(NumaNode(node))
    }

    /// Maps at most `size` bytes of a BAR, if that is memory.
    pub(crate) fn map(self, bar: u32, mut size: usize) -> Option<Memory> {
        // SAFETY: By the invariant the function is alive, and `size` is writable.
        let base = unsafe { rpmu_pci_map_memory(self.0.as_ptr().cast(), bar, &mut size) };
        // INVARIANT: The helper has left in `size` how much it mapped.
        Some(Memory {
            base: NonNull::new(base)?,
            size,
            function: self,
        })
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: By the invariant there is a reference to drop.
        unsafe { bindings::pci_dev_put(self.0.as_ptr()) };
    }
}

/// A function's configuration space in memory, to be read. A read through the PCI core takes ten times the
/// instructions, and for the first 256 bytes two port accesses under a lock of the whole machine.
///
/// # Invariants
///
/// This owns a mapping of the 4,096 bytes.
struct MappedConfig(NonNull<c_void>);

// SAFETY: Any thread may remove the mapping.
unsafe impl Send for MappedConfig {}
// SAFETY: Each access is one instruction, and is to a device.
unsafe impl Sync for MappedConfig {}

impl MappedConfig {
    /// `None` unless firmware tells where it is, and its IDs are found there. May sleep.
    fn new(function: &Function) -> Option<Self> {
        // SAFETY: By its invariant the function is alive.
        let base = unsafe { rpmu_pci_map_config(function.0.as_ptr().cast()) };
        // INVARIANT: The helper maps that much.
        let this = Self(NonNull::new(base)?);
        (function.read(0) == Some(this.read(0))).then_some(this)
    }

    /// The dword that has the byte at `offset`, in its lowest 12 bits.
    #[inline(always)]
    fn read(&self, offset: u16) -> u32 {
        // SAFETY: By the invariant the dword is mapped.
        unsafe { bindings::readl(self.0.as_ptr().byte_add(usize::from(offset & 0xffc))) }
    }
}

impl Drop for MappedConfig {
    fn drop(&mut self) {
        // SAFETY: By the invariant the mapping is ours.
        unsafe { bindings::iounmap(self.0.as_ptr()) };
    }
}

/// A function with monitoring registers.
///
/// # Invariants
///
/// `registers` are the function's [`monitoring::Function::config_registers`], so no value written to them can
/// turn against memory safety.
pub(crate) struct Monitor {
    function: Function,
    registers: Range<u16>,
    mapped: Option<MappedConfig>,
}

impl Monitor {
    /// `None` unless the function has monitoring registers.
    pub(crate) fn new(function: Function) -> Option<Self> {
        let raw = function.0.as_ptr();
        // SAFETY: By its invariant the function is alive, and its IDs do not change.
        let identity = unsafe {
            monitoring::Function {
                vendor: (*raw).vendor,
                device: (*raw).device,
                class: ((*raw).class >> 8) as u16,
                is_unbound_in_root: rpmu_pci_is_unbound_in_root(raw.cast()),
            }
        };
        // INVARIANT: Looked up here.
        let registers = identity.config_registers()?;
        Some(Self {
            function,
            registers,
            mapped: None,
        })
    }

    /// Has [`Self::read`] go through memory, where that is possible. May sleep.
    pub(crate) fn mapped(mut self) -> Self {
        self.mapped = MappedConfig::new(&self.function);
        self
    }

    /// As [`Function::read`].
    #[inline(always)]
    pub(crate) fn read(&self, offset: u16) -> Option<u32> {
        match &self.mapped {
            Some(mapped) => Some(mapped.read(offset)),
            None => self.function.read(offset),
        }
    }

    /// Whether [`Self::write`] reaches a dword.
    pub(crate) fn has(&self, offset: u16) -> bool {
        self.registers.contains(&offset) && offset % 4 == 0
    }

    /// Writes a dword of configuration space, if that is a monitoring register.
    pub(crate) fn write(&self, offset: u16, value: u32) {
        if self.has(offset) {
            // SAFETY: The function is alive. That the register is harmless is not checked, but taken on
            // trust from the function's IDs and class, as `supported::monitoring` explains.
            unsafe {
                bindings::pci_write_config_dword(self.function.0.as_ptr(), offset.into(), value)
            };
        }
    }
}

impl Deref for Monitor {
    type Target = Function;

    fn deref(&self) -> &Function {
        &self.function
    }
}

/// A BAR's memory, to be read. The kernel crate maps one only for the function's driver.
///
/// # Invariants
///
/// `base` is a mapping of `size` bytes that this owns.
pub(crate) struct Memory {
    base: NonNull<c_void>,
    size: usize,
    function: Function,
}

impl Memory {
    /// The quadword with this index.
    pub(crate) fn word(&self, index: usize) -> Option<u64> {
        if index >= self.size / 8 {
            return None;
        }
        // SAFETY: By the invariant the quadword is mapped, and a BAR is aligned to at least 16.
        Some(unsafe { bindings::readq(self.base.as_ptr().byte_add(8 * index)) })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: By the invariant the mapping is ours, and the function is alive.
        unsafe { bindings::pci_iounmap(self.function.0.as_ptr(), self.base.as_ptr()) };
    }
}
