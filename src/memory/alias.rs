//! Finds which pools share bytes when they are made, so that a transfer only has to look it up.

use super::window::{Container, Place, Window};
use crate::error::{Result, bail};
use crate::layout::Layout;
use iset::IntervalMap;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

const MAX_POOLS: usize = 8192;
/// A new pool remembers each one that it shares bytes with.
const MAX_ALIASES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alias {
    Disjoint,
    /// The same cells in the same bytes: equal ids are the only way to overlap.
    Twin,
    /// Some bytes are shared, in no such simple way.
    Entangled,
}

/// The bytes that a pool covers. It reaches none of them at two addresses.
pub struct Extent {
    pub layout: Arc<Layout>,
    /// What its addresses are offsets in.
    pub container: Container,
    /// The start of each allocation.
    pub bases: Vec<u64>,
    /// The used part of each allocation, ascending and disjoint.
    pub spans: Vec<Range<u64>>,
    /// The parts of those that have another container too, ascending. Any two are at disjoint or equal addresses.
    pub mapped: Vec<Window>,
}

impl Extent {
    fn windows(&self) -> impl Iterator<Item = Window> {
        let direct = self.spans.iter().map(|span| Window::direct(self.container, span.clone()));
        direct.chain(self.mapped.iter().cloned())
    }

    /// Every name that the bytes at these addresses have.
    pub fn windows_over(&self, range: Range<u64>) -> impl Iterator<Item = Window> {
        let first = self.mapped.partition_point(|window| window.addresses.end <= range.start);
        let direct = Window::direct(self.container, range.clone());
        let mapped = self.mapped[first..].iter().map_while(move |window| window.within(&range));
        [direct].into_iter().chain(mapped)
    }

    /// The places where an allocation starts, in each container that has all of it in one stretch.
    fn starts_of(&self, allocation: usize) -> impl Iterator<Item = Place> {
        let base = self.bases[allocation];
        let span = base..base + self.layout.allocations()[allocation];
        let windows = self.windows_over(span.clone());
        windows.filter(move |part| part.addresses == span && !part.private).map(|part| part.start)
    }

    /// For an extent that shares bytes with this one.
    fn kind_of_alias(&self, other: &Self) -> Alias {
        let starts_alike = |allocation| {
            self.starts_of(allocation).any(|own| other.starts_of(allocation).any(|it| it == own))
        };
        let same_addresses = self.container == other.container && self.bases == other.bases;
        // Equal planes make equally many allocations.
        let twins = self.layout.has_planes_of(&other.layout)
            && (same_addresses || (0..self.bases.len()).all(starts_alike));
        if twins { Alias::Twin } else { Alias::Entangled }
    }
}

/// The live pools of one context.
#[derive(Default)]
pub struct PoolRegistry(Arc<Mutex<Index>>);

#[derive(Default)]
struct Index {
    made: u64,
    by_serial: HashMap<u64, Arc<Extent>>,
    by_place: IntervalMap<Place, Occupant>,
}

struct Occupant {
    serial: u64,
    window: Window,
}

/// A pool's place in its registry, which it leaves on drop.
pub struct Registration {
    pub serial: u64,
    pub extent: Arc<Extent>,
    /// The older pools that this one shares bytes with, by serial.
    aliases: BTreeMap<u64, Alias>,
    index: Arc<Mutex<Index>>,
}

impl PoolRegistry {
    pub(super) fn add(&self, extent: Extent) -> Result<Registration> {
        let extent = Arc::new(extent);
        let mut index = self.0.lock();
        let serial = index.made;
        index.made += 1;
        let aliases = match extent.container {
            Container::Peers => BTreeMap::new(),
            _ => index.insert(serial, &extent)?,
        };
        Ok(Registration { serial, extent, aliases, index: self.0.clone() })
    }
}

impl Index {
    /// Returns the aliases of the new pool.
    fn insert(&mut self, serial: u64, extent: &Arc<Extent>) -> Result<BTreeMap<u64, Alias>> {
        if self.by_serial.len() >= MAX_POOLS {
            bail!(OutOfRange, "the context has {MAX_POOLS} local pools, which is the limit");
        }
        let mut aliases = BTreeMap::new();
        for window in extent.windows() {
            let met = self.by_place.values(window.places());
            for older in met.filter(|older| older.window.can_affect(&window)) {
                let compare = || extent.kind_of_alias(&self.by_serial[&older.serial]);
                aliases.entry(older.serial).or_insert_with(compare);
            }
        }
        if aliases.len() >= MAX_ALIASES {
            bail!(
                OutOfRange,
                "{MAX_ALIASES} pools share bytes with this one already, which is the limit"
            );
        }
        for window in extent.windows() {
            self.by_place.force_insert(window.places(), Occupant { serial, window });
        }
        self.by_serial.insert(serial, extent.clone());
        Ok(aliases)
    }
}

impl Registration {
    pub fn alias(&self, other: &Self) -> Alias {
        if self.serial == other.serial {
            return Alias::Twin;
        }
        let (older, newer) = if self.serial < other.serial { (self, other) } else { (other, self) };
        newer.aliases.get(&older.serial).copied().unwrap_or(Alias::Disjoint)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut index = self.index.lock();
        if index.by_serial.remove(&self.serial).is_some() {
            for window in self.extent.windows() {
                index.by_place.remove_where(window.places(), |it| it.serial == self.serial);
            }
        }
    }
}
