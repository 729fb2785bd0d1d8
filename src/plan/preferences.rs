//! The caller's say in how bytes move. No preference changes which bytes arrive.

use crate::error::Result;
use crate::json;
use serde::{Deserialize, Serialize};

/// Whether to use NIXL where a native path exists too. A context without NIXL has only native ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    #[default]
    Automatic,
    PreferNative,
    PreferNixl,
}

/// How bytes move where a GPU is at either end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GpuMethod {
    #[default]
    Automatic,
    CopyEngine,
    Kernel,
    Staged,
}

/// Unknown fields are refused: this is configuration, where one is most likely a misspelling.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preferences {
    pub policy: Policy,
    pub gpu_method: GpuMethod,
    pub force_blocking: bool,
    pub allow_gds: bool,
    pub allow_gpu_rdma: bool,
}

impl Preferences {
    pub fn from_json(text: &str) -> Result<Self> {
        json::parse(text, "preferences")
    }

    pub fn to_json(self) -> Result<String> {
        json::print(&self)
    }
}
