// SPDX-License-Identifier: GPL-2.0

//! Intel's microarchitectures, as far as their events and extra registers differ.

use crate::machine::PmuSpec;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Design {
    Haswell,
    Skylake,
    SunnyCove,
    GoldenCove,
    RedwoodCove,
    /// And Cougar Cove.
    LionCove,
    /// And Coyote Cove.
    PantherCove,
    Tremont,
    Gracemont,
    Crestmont,
    /// And Darkmont.
    Skymont,
    ArcticWolf,
}

impl Design {
    /// A model that is not named here goes by its version.
    pub fn of(family: u8, model: u8, spec: &PmuSpec) -> Self {
        const ATOM: u32 = 0x20;
        const LOW_POWER_CRESTMONT: u32 = 0x2000_0002;

        let either = |big, small| match spec.core_type >> 24 {
            ATOM => small,
            _ => big,
        };
        match model {
            1 | 3 if family == 18 => either(Self::PantherCove, Self::ArcticWolf),
            1 if family == 19 => Self::PantherCove,
            0x6a | 0x6c => Self::SunnyCove,
            0x86 | 0x96 | 0x9c => Self::Tremont,
            0xbe => Self::Gracemont,
            0xaf | 0xb6 => Self::Crestmont,
            0xdd => Self::Skymont,
            0x8f | 0xcf | 0xd7 => Self::GoldenCove,
            0xad | 0xae => Self::RedwoodCove,
            0x97 | 0x9a | 0xb7 | 0xba | 0xbf => either(Self::GoldenCove, Self::Gracemont),
            0xaa | 0xac | 0xb5 => either(Self::RedwoodCove, Self::Crestmont),
            0xc5 if spec.core_type == LOW_POWER_CRESTMONT => Self::Crestmont,
            0xbd | 0xc5 | 0xc6 | 0xcc | 0xd5 | 0xe5 => either(Self::LionCove, Self::Skymont),
            _ => match spec.version {
                ..4 => Self::Haswell,
                4 => Self::Skylake,
                5.. => Self::SunnyCove,
            },
        }
    }

    pub fn is_atom(self) -> bool {
        use Design::*;
        matches!(self, Tremont | Gracemont | Crestmont | Skymont | ArcticWolf)
    }

    /// How many issue slots a cycle has.
    pub fn width(self) -> u8 {
        use Design::*;
        match self {
            Haswell | Skylake | Tremont => 4,
            SunnyCove | Gracemont => 5,
            GoldenCove | RedwoodCove | Crestmont => 6,
            LionCove | PantherCove | Skymont | ArcticWolf => 8,
        }
    }
}
