//! The kinds of storage that memory can be of.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    System,
    Pinned,
    Device,
    File,
    Remote,
}

impl Storage {
    pub fn is_host(self) -> bool {
        matches!(self, Self::System | Self::Pinned)
    }
}

impl fmt::Display for Storage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::System => "system",
            Self::Pinned => "pinned",
            Self::Device => "device",
            Self::File => "file",
            Self::Remote => "remote",
        })
    }
}
