//! The routes that can be timed, and what is at each end.

use super::job::Role;
use clap::ValueEnum;
use kvlift::ffi::*;
use serde::Serialize;
use std::fmt;

#[derive(Clone, Copy, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    DeviceToPinned,
    PinnedToDevice,
    DeviceToDevice,
    DeviceToSystem,
    SystemToDevice,
    SystemToSystem,
    SystemToFile,
    FileToSystem,
    PinnedToFile,
    FileToPinned,
    DeviceToFile,
    FileToDevice,
    FileToFile,
}

impl Route {
    pub fn storages(self) -> [i32; 2] {
        match self {
            Self::DeviceToPinned => [KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED],
            Self::PinnedToDevice => [KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_DEVICE],
            Self::DeviceToDevice => [KVLIFT_STORAGE_DEVICE; 2],
            Self::DeviceToSystem => [KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_SYSTEM],
            Self::SystemToDevice => [KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_DEVICE],
            Self::SystemToSystem => [KVLIFT_STORAGE_SYSTEM; 2],
            Self::SystemToFile => [KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_FILE],
            Self::FileToSystem => [KVLIFT_STORAGE_FILE, KVLIFT_STORAGE_SYSTEM],
            Self::PinnedToFile => [KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_FILE],
            Self::FileToPinned => [KVLIFT_STORAGE_FILE, KVLIFT_STORAGE_PINNED],
            Self::DeviceToFile => [KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_FILE],
            Self::FileToDevice => [KVLIFT_STORAGE_FILE, KVLIFT_STORAGE_DEVICE],
            Self::FileToFile => [KVLIFT_STORAGE_FILE; 2],
        }
    }

    pub fn roles(self) -> [Role; 2] {
        match self {
            Self::DeviceToPinned
            | Self::DeviceToDevice
            | Self::DeviceToSystem
            | Self::SystemToSystem
            | Self::DeviceToFile => [Role::Runtime, Role::Cache],
            Self::PinnedToDevice | Self::SystemToDevice | Self::FileToDevice => {
                [Role::Cache, Role::Runtime]
            }
            Self::SystemToFile | Self::PinnedToFile | Self::FileToFile => {
                [Role::UpperCache, Role::Cache]
            }
            Self::FileToSystem | Self::FileToPinned => [Role::Cache, Role::UpperCache],
        }
    }

    pub fn has(self, storage: i32) -> bool {
        self.storages().contains(&storage)
    }

    pub fn needs_gpu(self) -> bool {
        self.has(KVLIFT_STORAGE_DEVICE) || self.has(KVLIFT_STORAGE_PINNED)
    }

    pub fn needs_disk(self) -> bool {
        self.has(KVLIFT_STORAGE_FILE)
    }

    /// A file route that always passes through staging.
    pub fn is_staged_file(self) -> bool {
        matches!(self, Self::DeviceToFile | Self::FileToDevice | Self::FileToFile)
    }

    /// For a route between the GPU and a file, the one with pinned memory in the GPU's place.
    pub fn pinned_twin(self) -> Option<Self> {
        match self {
            Self::DeviceToFile => Some(Self::PinnedToFile),
            Self::FileToDevice => Some(Self::FileToPinned),
            _ => None,
        }
    }
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}
