//! Element types. kvlift never converts them: it only refuses to copy between two that differ.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dtype {
    /// Matches every type.
    #[default]
    Unnamed,
    F32,
    F16,
    Bf16,
    #[serde(rename = "f8_e4m3")]
    F8E4m3,
    #[serde(rename = "f8_e5m2")]
    F8E5m2,
    #[serde(rename = "f8_e8m0")]
    F8E8m0,
    #[serde(rename = "f4_e2m1")]
    F4E2m1,
    I8,
    U8,
}

impl Dtype {
    pub fn is_unnamed(&self) -> bool {
        *self == Self::Unnamed
    }

    pub fn bits(self) -> Option<u32> {
        match self {
            Self::Unnamed => None,
            Self::F32 => Some(32),
            Self::F16 | Self::Bf16 => Some(16),
            Self::F8E4m3 | Self::F8E5m2 | Self::F8E8m0 | Self::I8 | Self::U8 => Some(8),
            Self::F4E2m1 => Some(4),
        }
    }

    pub fn goes_with(self, other: Self) -> bool {
        self == other || self.is_unnamed() || other.is_unnamed()
    }
}

impl fmt::Display for Dtype {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(serde_json::json!(self).as_str().ok_or(fmt::Error)?)
    }
}
