//! The legs that take one chunk from its source to its destination. Pure.

use crate::memory::{Pool, PoolFile, RemotePool, Storage};
use crate::sys::disk::Direction;
use crate::transfer::plan::{Chunk, Contents, End, Plan, Source, Station, Strided};
use crate::transfer::route::{Link, RemotePath};
use std::sync::Arc;

#[derive(Clone)]
pub enum Place {
    Host,
    Device,
    File(PoolFile),
    Remote(RemoteEnd),
}

#[derive(Clone)]
pub struct RemoteEnd {
    pub pool: RemotePool,
    pub path: RemotePath,
    /// The pool at the other end.
    pub local: Arc<Pool>,
}

impl Place {
    /// For a local pool.
    pub fn of(pool: &Pool) -> Self {
        match (&pool.file, pool.storage) {
            (Some(file), _) => Self::File(file.clone()),
            (None, Storage::Device) => Self::Device,
            (None, _) => Self::Host,
        }
    }
}

pub struct Recipe {
    /// A fill's pattern counts as host memory.
    pub src: Place,
    pub source: Source,
    /// `None` for a checksum.
    pub dst: Option<Place>,
    /// The chunks pass through a slot of staging.
    pub staged: bool,
    pub hashed: bool,
}

pub enum HostLeg {
    Copy(Plan),
    Io(PoolFile, Direction, Vec<Strided>),
    Exchange(Crossing),
}

/// An address in a slot, ours or the owner's, counts from the slot's start.
pub struct Crossing {
    pub wire: Vec<Strided>,
    /// Between the owner's pool and its slot, if it needs one.
    pub at_owner: Option<Vec<Strided>>,
    /// Between our pool and the exchange's own slot, if it needs one.
    pub at_home: Option<Vec<Strided>>,
}

impl Crossing {
    fn new(remote: &RemoteEnd, chunk: &Chunk, from: &Station, to: &Station) -> Self {
        let (path, packed) = (remote.path, chunk.packed(0, Some(remote.path.mirrored)));
        let at_home = path.own_slot;
        let at_owner = !path.remote_in_place;
        let (packs, unpacks) = if path.pushes { (at_home, at_owner) } else { (at_owner, at_home) };
        let wire =
            chunk.copies(if packs { &packed } else { from }, if unpacks { &packed } else { to });
        let packing = packs.then(|| chunk.copies(from, &packed));
        let unpacking = unpacks.then(|| chunk.copies(&packed, to));
        let (at_home, at_owner) =
            if path.pushes { (packing, unpacking) } else { (unpacking, packing) };
        Self { wire, at_owner, at_home }
    }
}

#[derive(Default)]
pub struct Legs {
    /// These all come before the host's legs, or all after them.
    pub gpu: Vec<(Link, Plan)>,
    pub host: Vec<HostLeg>,
    /// The bytes to hash: as late on their way as the host sees them.
    pub contents: Option<Contents>,
}

impl Recipe {
    /// The link between the GPU and the host that each chunk crosses.
    pub fn link(&self) -> Option<Link> {
        match (&self.src, &self.dst) {
            _ if self.remote().is_some() && !self.staged => None,
            (Place::Device, _) => Some(Link::DeviceToHost),
            (_, Some(Place::Device)) => Some(Link::HostToDevice),
            _ => None,
        }
    }

    pub fn remote(&self) -> Option<&RemoteEnd> {
        match (&self.src, &self.dst) {
            (Place::Remote(remote), _) | (_, Some(Place::Remote(remote))) => Some(remote),
            _ => None,
        }
    }

    /// How many times a chunk's size its slot must hold.
    pub fn copies_in_slot(&self) -> u64 {
        1 + u64::from(matches!((&self.src, &self.dst), (Place::File(_), Some(Place::File(_)))))
    }

    /// Where the chunk's bytes lie, one place after another.
    fn stations(&self, chunk: &Chunk, slot: u64) -> Vec<(&Place, Station)> {
        let src = (&self.src, chunk.end(End::Src));
        let staging = |address, mirrored| (&Place::Host, chunk.packed(address, mirrored));
        let Some(place) = &self.dst else {
            let mirrored = matches!(self.src, Place::File(_)).then_some(End::Src);
            return if self.staged { vec![src, staging(slot, mirrored)] } else { vec![src] };
        };
        let dst = (place, chunk.end(End::Dst));
        // Staging mirrors a file, or else the host: the GPU is the best at scattering.
        match (&self.src, place) {
            _ if !self.staged => vec![src, dst],
            (Place::Device, Place::Device) => vec![src, dst, staging(slot, None)],
            (Place::File(_), Place::File(_)) => {
                let as_read = staging(slot, Some(End::Src));
                match as_read.1 == chunk.packed(slot, Some(End::Dst)) {
                    true => vec![src, as_read, dst],
                    false => vec![src, as_read, staging(slot + chunk.bytes(), Some(End::Dst)), dst],
                }
            }
            (Place::File(_), _) | (_, Place::Device) => {
                vec![src, staging(slot, Some(End::Src)), dst]
            }
            _ => vec![src, staging(slot, Some(End::Dst)), dst],
        }
    }

    /// `slot` is where the chunk's staging starts, if it has any.
    pub fn legs(&self, chunk: &Chunk, slot: u64) -> Legs {
        let (stations, mut legs) = (self.stations(chunk, slot), Legs::default());
        for (index, pair) in stations.windows(2).enumerate().filter(|_| chunk.bytes() > 0) {
            let source = if index == 0 { self.source } else { Source::Memory };
            let plan = Plan { source, copies: chunk.copies(&pair[0].1, &pair[1].1) };
            match (pair[0].0, pair[1].0) {
                (Place::Remote(remote), _) | (_, Place::Remote(remote)) => legs
                    .host
                    .push(HostLeg::Exchange(Crossing::new(remote, chunk, &pair[0].1, &pair[1].1))),
                (Place::File(file), _) => {
                    legs.host.push(HostLeg::Io(file.clone(), Direction::Read, plan.copies))
                }
                (_, Place::File(file)) => {
                    legs.host.push(HostLeg::Io(file.clone(), Direction::Write, plan.copies))
                }
                (Place::Host, Place::Host) => legs.host.push(HostLeg::Copy(plan)),
                (Place::Host, Place::Device) => legs.gpu.push((Link::HostToDevice, plan)),
                (Place::Device, Place::Host) => legs.gpu.push((Link::DeviceToHost, plan)),
                (Place::Device, Place::Device) => legs.gpu.push((Link::DeviceToDevice, plan)),
            }
        }
        let on_host = stations.iter().rfind(|(place, _)| matches!(place, Place::Host));
        legs.contents = on_host.filter(|_| self.hashed).map(|(_, station)| chunk.contents(station));
        legs
    }
}
