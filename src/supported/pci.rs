// SPDX-License-Identifier: GPL-2.0

//! The PCI functions of a Xeon's uncore, and the registers in which they describe its wiring.

/// The vendor ID of them all.
pub(crate) const INTEL: u16 = 0x8086;

/// The UBOX, which tells its socket's node ID.
pub(crate) mod ubox {
    pub(crate) const SKX: u16 = 0x2014;
    pub(crate) const ICX: u16 = 0x3450;
    pub(crate) const SPR: u16 = 0x3250;

    /// The socket's own node ID.
    pub(crate) const CPUNODEID: u16 = 0xc0;
    /// The node ID of each package.
    pub(crate) const GIDNIDMAP: u16 = 0xd4;
}

/// One end of a UPI link, with its counters.
pub(crate) mod upi {
    /// The functions of a socket's links.
    #[derive(Clone, Copy)]
    pub(crate) struct Functions {
        pub(crate) device_id: u16,
        /// Link 0's device number. The others follow.
        pub(crate) first_device: u8,
        pub(crate) function: u8,
        pub(crate) links: u8,
    }

    pub(crate) const SKX: Functions = Functions {
        device_id: 0x2058,
        first_device: 0x0e,
        function: 0,
        links: 3,
    };
    pub(crate) const ICX: Functions = Functions {
        device_id: 0x3441,
        first_device: 2,
        function: 1,
        links: 3,
    };
    pub(crate) const SPR: Functions = Functions {
        device_id: 0x3241,
        first_device: 1,
        function: 1,
        links: 4,
    };

    /// The far end's node ID and link.
    pub(crate) const KTILP0: u16 = 0x94;
    /// Whether the link has trained.
    pub(crate) const KTIPCSTS: u16 = 0x120;
}

/// From Ice Lake on, a function on the root bus of each IIO stack.
pub(crate) mod mesh2iio {
    pub(crate) const ID: u16 = 0x09a2;

    /// The stack's ID, and its socket's.
    pub(crate) const SAD_CONTROL_CFG: u16 = 0x3f4;
}

/// From Sapphire Rapids on, a function that lists its socket's root buses.
pub(crate) mod msm {
    pub(crate) const ID: u16 = 0x09a6;

    /// A byte for each stack.
    pub(crate) const CPUBUSNO: [u16; 8] = [0x190, 0x194, 0x198, 0x19c, 0x1c0, 0x1c4, 0x1c8, 0x1cc];
    /// A bit for each stack.
    pub(crate) const CPUBUSNO_VALID: u16 = 0x1a0;
}

/// On Sapphire Rapids, function 3 of the power control unit.
pub(crate) mod pcu {
    pub(crate) const ID: u16 = 0x325b;

    /// The variant of the die.
    pub(crate) const CAPID4: u16 = 0x94;
}

/// From Sapphire Rapids on, a function whose memory holds a discovery table.
pub(crate) mod discovery {
    pub(crate) const ID: u16 = 0x09a7;

    /// The extended capability that leads to the table.
    pub(crate) const DVSEC: u16 = 0x23;
    /// The table of counters, among the other things that such a capability can lead to.
    pub(crate) const PMON_ENTRY: u16 = 1;
    /// The type of an IIO box in the table.
    pub(crate) const IIO: u16 = 1;
    /// The type of a UPI box.
    pub(crate) const UPI: u16 = 8;
}
