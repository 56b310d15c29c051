// SPDX-License-Identifier: GPL-2.0

//! What a check finds.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    /// Worth knowing, but nothing is amiss.
    Note,
    /// The driver runs, but less well than it could.
    Warning,
    /// The driver cannot count on the cores.
    Blocked,
    Unknown,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Note => "note",
            Self::Warning => "warning",
            Self::Blocked => "blocked",
            Self::Unknown => "unknown",
        }
    }

    pub fn because(self, detail: impl Into<String>) -> Finding {
        Finding {
            status: self,
            detail: detail.into(),
            cure: None,
        }
    }
}

impl Serialize for Status {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub status: Status,
    pub detail: String,
    /// A line for each step.
    pub cure: Option<String>,
}

impl Finding {
    pub fn cure(self, cure: impl Into<String>) -> Self {
        Self {
            cure: Some(cure.into()),
            ..self
        }
    }
}
