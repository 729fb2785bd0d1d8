//! Names bytes by where they are kept, since one byte may have several addresses.

use std::ops::Range;

/// Something that holds bytes, at offsets from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Container {
    /// Its offsets are this process's addresses.
    Process,
    /// Its offsets are addresses in any peer: no transfer has two remote ends.
    Peers,
    /// By device and inode.
    File((u64, u64)),
    SystemV(u64),
    /// A physical allocation of CUDA's virtual-memory API, by its handle.
    Gpu(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub container: Container,
    pub offset: u64,
}

/// Addresses that show a stretch of a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub addresses: Range<u64>,
    pub start: Place,
    /// A private mapping: it may show what others write to the container, but never writes there.
    pub private: bool,
}

impl Window {
    /// For addresses that are offsets in `container`.
    pub fn direct(container: Container, addresses: Range<u64>) -> Self {
        Self { start: Place { container, offset: addresses.start }, addresses, private: false }
    }

    pub fn places(&self) -> Range<Place> {
        let size = self.addresses.end - self.addresses.start;
        self.start..Place { offset: self.start.offset.saturating_add(size), ..self.start }
    }

    /// The part that lies in `range`, if any.
    pub fn within(&self, range: &Range<u64>) -> Option<Self> {
        let addresses = self.addresses.start.max(range.start)..self.addresses.end.min(range.end);
        let offset = self.start.offset.saturating_add(addresses.start - self.addresses.start);
        let start = Place { offset, ..self.start };
        (!addresses.is_empty()).then_some(Self { addresses, start, private: self.private })
    }

    /// Whether a write through one could show in the other, where their places meet.
    pub fn can_affect(&self, other: &Self) -> bool {
        !(self.private && other.private)
    }
}
