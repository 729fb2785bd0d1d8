//! Converts between the wire's types and the library's.

use super::memory::{Region, Side, Space, Strided};
use super::metadata::{Reach, Storage};
use crate::{memory, nixl, plan, sys};

pub fn convert_all<A, B: From<A>>(list: Vec<A>) -> Vec<B> {
    list.into_iter().map(B::from).collect()
}

impl From<plan::Strided> for Strided {
    fn from(from: plan::Strided) -> Self {
        Self { counts: from.counts, run: from.run, src: from.src.into(), dst: from.dst.into() }
    }
}

impl From<Strided> for plan::Strided {
    fn from(from: Strided) -> Self {
        Self { counts: from.counts, run: from.run, src: from.src.into(), dst: from.dst.into() }
    }
}

impl From<plan::Side> for Side {
    fn from(from: plan::Side) -> Self {
        let plan::Side { ids, planes, block_stride, strides } = from;
        Self { ids, planes, block_stride, strides }
    }
}

impl From<Side> for plan::Side {
    fn from(from: Side) -> Self {
        let Side { ids, planes, block_stride, strides } = from;
        Self { ids, planes, block_stride, strides }
    }
}

impl From<sys::nixl::Space> for Space {
    fn from(from: sys::nixl::Space) -> Self {
        match from {
            sys::nixl::Space::Host(number) => Self::Host(number),
            sys::nixl::Space::Device(number) => Self::Device(number),
            sys::nixl::Space::File(number) => Self::File(number),
        }
    }
}

impl From<Space> for sys::nixl::Space {
    fn from(from: Space) -> Self {
        match from {
            Space::Host(number) => Self::Host(number),
            Space::Device(number) => Self::Device(number),
            Space::File(number) => Self::File(number),
        }
    }
}

impl From<nixl::Region> for Region {
    fn from(from: nixl::Region) -> Self {
        Self { space: from.space.into(), range: from.range }
    }
}

impl From<Region> for nixl::Region {
    fn from(from: Region) -> Self {
        Self { space: from.space.into(), range: from.range }
    }
}

impl From<memory::Storage> for Storage {
    fn from(from: memory::Storage) -> Self {
        match from {
            memory::Storage::System => Self::System,
            memory::Storage::Pinned => Self::Pinned,
            memory::Storage::Device => Self::Device,
            memory::Storage::File => Self::File,
            memory::Storage::Remote => Self::Remote,
        }
    }
}

impl From<Storage> for memory::Storage {
    fn from(from: Storage) -> Self {
        match from {
            Storage::System => Self::System,
            Storage::Pinned => Self::Pinned,
            Storage::Device => Self::Device,
            Storage::File => Self::File,
            Storage::Remote => Self::Remote,
        }
    }
}

impl From<memory::Reach> for Reach {
    fn from(from: memory::Reach) -> Self {
        match from {
            memory::Reach::Staged => Self::Staged,
            memory::Reach::InPlace => Self::InPlace,
            memory::Reach::Packed => Self::Packed,
        }
    }
}

impl From<Reach> for memory::Reach {
    fn from(from: Reach) -> Self {
        match from {
            Reach::Staged => Self::Staged,
            Reach::InPlace => Self::InPlace,
            Reach::Packed => Self::Packed,
        }
    }
}
