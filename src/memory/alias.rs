//! Finds which pools share memory when they are made, so that a transfer only has to look it up.

use crate::error::{Result, bail};
use crate::layout::Layout;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::{Arc, Weak};

/// A new pool is compared with every live one, and remembers those that it shares bytes with.
const MAX_POOLS: usize = 8192;
const MAX_ALIASES: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Alias {
    Disjoint,
    /// The same cells at the same addresses: equal ids are the only way to overlap.
    Twin,
    /// Some bytes are shared, in no such simple way.
    Entangled,
}

/// What a pool's addresses are addresses in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Realm {
    Process,
    File((u64, u64)),
    /// Any peer: no transfer has two remote ends.
    Peers,
}

/// The addresses that a pool covers.
pub struct Extent {
    pub serial: u64,
    pub layout: Arc<Layout>,
    realm: Realm,
    /// The start of each allocation.
    pub bases: Vec<u64>,
    /// The used part of each allocation, ascending and disjoint.
    pub spans: Vec<Range<u64>>,
    /// The older pools that this one shares bytes with, by serial.
    aliases: Vec<(u64, Alias)>,
}

impl Extent {
    pub fn alias(&self, other: &Self) -> Alias {
        if self.serial == other.serial {
            return Alias::Twin;
        }
        let (older, newer) = if self.serial < other.serial { (self, other) } else { (other, self) };
        let found = newer.aliases.iter().find(|(serial, _)| *serial == older.serial);
        found.map_or(Alias::Disjoint, |(_, alias)| *alias)
    }

    fn compare(&self, other: &Self) -> Alias {
        let touches_other = |span: &Range<u64>| {
            let next = other.spans.partition_point(|other| other.end <= span.start);
            other.spans.get(next).is_some_and(|other| other.start < span.end)
        };
        if self.realm != other.realm || !self.spans.iter().any(touches_other) {
            Alias::Disjoint
        } else if self.bases == other.bases && self.layout.has_planes_of(&other.layout) {
            Alias::Twin
        } else {
            Alias::Entangled
        }
    }
}

/// The live pools of one context.
#[derive(Default)]
pub struct PoolRegistry(Mutex<(u64, Vec<Weak<Extent>>)>);

impl PoolRegistry {
    pub(super) fn add(
        &self,
        layout: Arc<Layout>,
        realm: Realm,
        bases: Vec<u64>,
        spans: Vec<Range<u64>>,
    ) -> Result<Arc<Extent>> {
        let (made, live) = &mut *self.0.lock();
        let mut extent = Extent { serial: *made, layout, realm, bases, spans, aliases: Vec::new() };
        *made += 1;
        if realm == Realm::Peers {
            return Ok(Arc::new(extent));
        }
        live.retain(|older| {
            let Some(older) = older.upgrade() else { return false };
            match extent.compare(&older) {
                Alias::Disjoint => {}
                alias => extent.aliases.push((older.serial, alias)),
            }
            true
        });
        if live.len() >= MAX_POOLS {
            bail!(OutOfRange, "the context has {MAX_POOLS} local pools, which is the limit");
        }
        if extent.aliases.len() >= MAX_ALIASES {
            bail!(
                OutOfRange,
                "{MAX_ALIASES} pools share bytes with this one already, which is the limit"
            );
        }
        let extent = Arc::new(extent);
        live.push(Arc::downgrade(&extent));
        Ok(extent)
    }
}
