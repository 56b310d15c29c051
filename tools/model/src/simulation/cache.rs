// SPDX-License-Identifier: GPL-2.0

//! One set-associative cache, which replaces the line that was used longest ago.

pub(super) const LINE_SHIFT: u32 = 6;

/// A copy of a line. It is stale once the line has another version.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Held {
    /// Its physical address, in lines.
    pub line: u32,
    pub version: u32,
}

const EMPTY: Held = Held {
    line: u32::MAX,
    version: 0,
};

const WAYS: usize = 8;

/// In each set the line that was used last comes first.
pub(super) struct Cache(Box<[[Held; WAYS]]>);

pub(super) enum Lookup {
    Hit,
    /// With what has had to make room.
    Miss(Option<Held>),
}

impl Cache {
    /// The size must be a power of two.
    pub fn new(kibibytes: usize) -> Self {
        Self(vec![[EMPTY; WAYS]; (kibibytes << 10 >> LINE_SHIFT) / WAYS].into())
    }

    fn set_of(&self, line: u32) -> usize {
        line as usize & (self.0.len() - 1)
    }

    /// Whether it has any version of a line.
    pub fn has(&self, line: u32) -> bool {
        self.0[self.set_of(line)].iter().any(|own| own.line == line)
    }

    /// Afterwards it has `wanted`.
    #[inline]
    pub fn bring(&mut self, wanted: Held) -> Lookup {
        let mut moved = wanted;
        for way in &mut self.0[self.set_of(wanted.line)] {
            moved = std::mem::replace(way, moved);
            if moved.line == wanted.line {
                return if moved == wanted {
                    Lookup::Hit
                } else {
                    Lookup::Miss(None)
                };
            }
        }
        Lookup::Miss((moved != EMPTY).then_some(moved))
    }
}
