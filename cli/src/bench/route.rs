//! The routes that can be timed, and what is at each end.

use super::job::PoolKind;
use crate::ends::{End, Ends};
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
    pub fn storages(self) -> Ends<i32> {
        match self {
            Self::DeviceToPinned | Self::DeviceToRemotePinned => {
                Ends { src: KVLIFT_STORAGE_DEVICE, dst: KVLIFT_STORAGE_PINNED }
            }
            Self::PinnedToDevice | Self::RemotePinnedToDevice => {
                Ends { src: KVLIFT_STORAGE_PINNED, dst: KVLIFT_STORAGE_DEVICE }
            }
            Self::DeviceToDevice | Self::DeviceToRemoteDevice | Self::RemoteDeviceToDevice => {
                Ends { src: KVLIFT_STORAGE_DEVICE, dst: KVLIFT_STORAGE_DEVICE }
            }
            Self::DeviceToSystem => Ends { src: KVLIFT_STORAGE_DEVICE, dst: KVLIFT_STORAGE_SYSTEM },
            Self::SystemToDevice => Ends { src: KVLIFT_STORAGE_SYSTEM, dst: KVLIFT_STORAGE_DEVICE },
            Self::SystemToSystem | Self::SystemToRemoteSystem | Self::RemoteSystemToSystem => {
                Ends { src: KVLIFT_STORAGE_SYSTEM, dst: KVLIFT_STORAGE_SYSTEM }
            }
            Self::SystemToFile => Ends { src: KVLIFT_STORAGE_SYSTEM, dst: KVLIFT_STORAGE_FILE },
            Self::FileToSystem => Ends { src: KVLIFT_STORAGE_FILE, dst: KVLIFT_STORAGE_SYSTEM },
            Self::PinnedToFile => Ends { src: KVLIFT_STORAGE_PINNED, dst: KVLIFT_STORAGE_FILE },
            Self::FileToPinned => Ends { src: KVLIFT_STORAGE_FILE, dst: KVLIFT_STORAGE_PINNED },
            Self::DeviceToFile => Ends { src: KVLIFT_STORAGE_DEVICE, dst: KVLIFT_STORAGE_FILE },
            Self::FileToDevice => Ends { src: KVLIFT_STORAGE_FILE, dst: KVLIFT_STORAGE_DEVICE },
            Self::FileToFile => Ends { src: KVLIFT_STORAGE_FILE, dst: KVLIFT_STORAGE_FILE },
        }
    }

    pub fn pool_kinds(self) -> Ends<PoolKind> {
        match self {
            Self::DeviceToPinned
            | Self::DeviceToDevice
            | Self::DeviceToSystem
            | Self::SystemToSystem
            | Self::DeviceToFile
            | Self::SystemToRemoteSystem
            | Self::DeviceToRemoteDevice
            | Self::DeviceToRemotePinned => Ends { src: PoolKind::Runtime, dst: PoolKind::Cache },
            Self::PinnedToDevice
            | Self::SystemToDevice
            | Self::FileToDevice
            | Self::RemoteSystemToSystem
            | Self::RemoteDeviceToDevice
            | Self::RemotePinnedToDevice => Ends { src: PoolKind::Cache, dst: PoolKind::Runtime },
            Self::SystemToFile | Self::PinnedToFile | Self::FileToFile => {
                Ends { src: PoolKind::UpperCache, dst: PoolKind::Cache }
            }
            Self::FileToSystem | Self::FileToPinned => {
                Ends { src: PoolKind::Cache, dst: PoolKind::UpperCache }
            }
        }
    }

    /// As `pool_kinds`, with `replacement` in place of the runtime's pool.
    pub fn pool_kinds_with_runtime_as(self, replacement: PoolKind) -> Ends<PoolKind> {
        self.pool_kinds().map(|kind| if kind == PoolKind::Runtime { replacement } else { kind })
    }

    /// Which end is in a peer, if either is.
    pub fn remote_end(self) -> Option<End> {
        match self {
            Self::RemoteSystemToSystem
            | Self::RemoteDeviceToDevice
            | Self::RemotePinnedToDevice => Some(End::Src),
            Self::SystemToRemoteSystem
            | Self::DeviceToRemoteDevice
            | Self::DeviceToRemotePinned => Some(End::Dst),
            _ => None,
        }
    }

    pub fn has(self, storage: i32) -> bool {
        self.storages().src == storage || self.storages().dst == storage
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
    pub fn with_pinned_for_device(self) -> Option<Self> {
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
