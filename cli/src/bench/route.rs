//! The routes that can be timed, and what is at each end.

use super::job::Role;
use clap::ValueEnum;
use kvlift::ffi::*;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, ValueEnum, Serialize, Deserialize)]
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
    SystemToRemoteSystem,
    RemoteSystemToSystem,
    DeviceToRemoteDevice,
    RemoteDeviceToDevice,
    DeviceToRemotePinned,
    RemotePinnedToDevice,
}

impl Route {
    /// A remote end has the storage that it has in its owner.
    pub fn storages(self) -> [i32; 2] {
        match self {
            Self::DeviceToPinned | Self::DeviceToRemotePinned => {
                [KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_PINNED]
            }
            Self::PinnedToDevice | Self::RemotePinnedToDevice => {
                [KVLIFT_STORAGE_PINNED, KVLIFT_STORAGE_DEVICE]
            }
            Self::DeviceToDevice | Self::DeviceToRemoteDevice | Self::RemoteDeviceToDevice => {
                [KVLIFT_STORAGE_DEVICE; 2]
            }
            Self::DeviceToSystem => [KVLIFT_STORAGE_DEVICE, KVLIFT_STORAGE_SYSTEM],
            Self::SystemToDevice => [KVLIFT_STORAGE_SYSTEM, KVLIFT_STORAGE_DEVICE],
            Self::SystemToSystem | Self::SystemToRemoteSystem | Self::RemoteSystemToSystem => {
                [KVLIFT_STORAGE_SYSTEM; 2]
            }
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
            | Self::DeviceToFile
            | Self::SystemToRemoteSystem
            | Self::DeviceToRemoteDevice
            | Self::DeviceToRemotePinned => [Role::Runtime, Role::Cache],
            Self::PinnedToDevice
            | Self::SystemToDevice
            | Self::FileToDevice
            | Self::RemoteSystemToSystem
            | Self::RemoteDeviceToDevice
            | Self::RemotePinnedToDevice => [Role::Cache, Role::Runtime],
            Self::SystemToFile | Self::PinnedToFile | Self::FileToFile => {
                [Role::UpperCache, Role::Cache]
            }
            Self::FileToSystem | Self::FileToPinned => [Role::Cache, Role::UpperCache],
        }
    }

    /// Which end is in a peer: 0 for the source, or 1 for the destination.
    pub fn remote_end(self) -> Option<usize> {
        match self {
            Self::RemoteSystemToSystem
            | Self::RemoteDeviceToDevice
            | Self::RemotePinnedToDevice => Some(0),
            Self::SystemToRemoteSystem
            | Self::DeviceToRemoteDevice
            | Self::DeviceToRemotePinned => Some(1),
            _ => None,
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

    pub fn needs_peer(self) -> bool {
        self.remote_end().is_some()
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
