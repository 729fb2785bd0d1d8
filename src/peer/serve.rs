//! Our side of the exchanges that a peer starts. Each holds its pool as a local transfer would, so
//! unregistering the memory waits for it, and refuses the next.

use super::engine::{Later, Site};
use super::link::{Link, Purpose};
use super::message::{Message, Packing};
use super::ports::PUBLIC;
use super::regions::Registered;
use super::slots::ServedGpu;
use super::window::WINDOW;
use crate::error::{Error, Result, bail};
use crate::memory::{Pool, PoolUse, Reach};
use crate::nixl::Region;
use crate::plan::{End, LONG_PEER_CHUNK, LONGEST_PEER_CHUNK, PEER_CHUNK, Strided};
use crate::staging::PeerSlot;
use crate::sync::Priority;
use crate::sys::file::Direction;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

pub struct Export {
    pool: Weak<Pool>,
    gpu: Option<Arc<ServedGpu>>,
}

impl Site {
    pub fn export(&mut self, pool: Arc<Pool>, gpu: Option<Arc<ServedGpu>>) -> Result<Reach> {
        let reach = if self.device.is_some() && !pool.is_shareable() {
            Reach::Packed
        } else {
            let has_gpu = self.device.is_some();
            match self.port(PUBLIC).regions.of_pool(&pool, has_gpu) {
                Ok(_) => Reach::InPlace,
                Err(_) if gpu.is_some() => Reach::Staged,
                Err(error) => return Err(error),
            }
        };
        // Released pools are swept out whenever the table would otherwise grow.
        if self.exports.len() == self.exports.capacity() {
            self.exports.retain(|_, export| export.pool.strong_count() > 0);
            self.exports.reserve(self.exports.len());
        }
        self.exports.insert(pool.serial(), Export { pool: Arc::downgrade(&pool), gpu });
        Ok(reach)
    }

    fn regions_of(&mut self, port: u64, loan: &Loan) -> Result<Vec<Arc<Registered>>> {
        let (has_gpu, regions) = (self.device.is_some(), &mut self.port(port).regions);
        match &loan.slot {
            Some(slot) => regions.of_slot(slot),
            None => regions.of_pool(&loan.pool, has_gpu),
        }
    }
}

/// What one exchange uses.
struct Loan {
    pool: Arc<PoolUse>,
    gpu: Option<Arc<ServedGpu>>,
    slot: Option<PeerSlot>,
    packing: Option<Packing>,
    _counted: Arc<()>,
}

#[derive(Default)]
pub struct Serving {
    granted: HashMap<u64, Loan>,
    /// Each loan has a share of this, wherever it is.
    loans: Arc<()>,
}

impl Serving {
    pub fn is_busy(&self) -> bool {
        Arc::strong_count(&self.loans) > 1
    }

    /// `pool_end` is the end of `packing` that lies in the pool.
    fn lend(
        &self,
        site: &Site,
        serial: u64,
        pool_end: End,
        packing: Option<Packing>,
    ) -> Result<Loan> {
        let export = site.exports.get(&serial).filter(|_| site.closing.is_none());
        let Some((pool, gpu)) =
            export.and_then(|export| Some((export.pool.upgrade()?, export.gpu.clone())))
        else {
            bail!(InvalidArgument, "the pool has been released");
        };
        // A peer that keeps to its four windows never gets here.
        if Arc::strong_count(&self.loans) > 4 * WINDOW {
            bail!(Busy, "it is serving too many of our chunks");
        }
        let (name, direction) =
            if pool_end == End::Src { ("src", Direction::Read) } else { ("dst", Direction::Write) };
        pool.check_allows(direction, name)?;
        if let Some(packing @ Packing { copies, on_gpu }) = &packing {
            if *on_gpu && (gpu.is_none() || site.device.is_none()) {
                bail!(Unsupported, "the pool is not device memory that NIXL reaches");
            }
            let spans = joined(pool.spans());
            let slot = [Range { start: 0, end: slot_bytes(packing) }];
            check(copies, if pool_end == End::Src { [&spans, &slot] } else { [&slot, &spans] })?;
        }
        Ok(Loan {
            pool: Arc::new(pool.begin(name)?),
            gpu,
            slot: None,
            packing,
            _counted: self.loans.clone(),
        })
    }
}

/// How much of its slot a peer's packing may use. Packed bytes have no gaps.
fn slot_bytes(packing: &Packing) -> u64 {
    let bytes =
        packing.copies.iter().filter_map(Strided::checked_bytes).fold(0, u64::saturating_add);
    bytes.min(if packing.on_gpu { LONG_PEER_CHUNK } else { PEER_CHUNK })
}

/// Runs merge across neighbouring allocations.
fn joined(spans: &[Range<u64>]) -> Vec<Range<u64>> {
    let neighbours = spans.chunk_by(|first, next| first.end == next.start);
    neighbours.map(|spans| spans[0].start..spans[spans.len() - 1].end).collect()
}

/// A peer's copies are believed only if they are at most a chunk, and each side is within its spans.
fn check(copies: &[Strided], spans: [&[Range<u64>]; 2]) -> Result<()> {
    let bytes = copies.iter().try_fold(0u64, |sum, copy| sum.checked_add(copy.checked_bytes()?));
    let inside = |copy: &Strided| {
        copy.lies_within(&copy.src, spans[0]) && copy.lies_within(&copy.dst, spans[1])
    };
    if bytes.is_none_or(|bytes| bytes > LONGEST_PEER_CHUNK) || !copies.iter().all(inside) {
        bail!(OutOfRange, "the chunk reaches outside the pool");
    }
    Ok(())
}

/// A loan's next step, which is taken only if the peer has not closed meanwhile.
struct Next {
    later: Later,
    loans: Weak<()>,
    number: u64,
}

impl Next {
    /// After an error the peer is refused instead.
    fn then(
        self,
        loan: Result<Loan>,
        step: impl FnOnce(&mut Link, &mut Site, Loan) -> Result<()> + Send + 'static,
    ) {
        let Self { later, loans, number } = self;
        later.then(move |link, site| match loan {
            _ if !loans.ptr_eq(&Arc::downgrade(&link.serving.loans)) => Ok(()),
            Ok(loan) => step(link, site, loan),
            Err(error) => link.answer(number, Err(error)),
        });
    }
}

impl Link {
    pub fn answer(&self, number: u64, result: Result<()>) -> Result<()> {
        self.send(number, Message::Answer(result.map_err(|error| error.to_string())))
    }

    fn later(&self, site: &Site, number: u64) -> Next {
        Next {
            later: Later::new(site, &self.name),
            loans: Arc::downgrade(&self.serving.loans),
            number,
        }
    }

    pub fn serve(&mut self, site: &mut Site, number: u64, message: Message) -> Result<()> {
        match message {
            Message::Hello(_) => self.answer(number, Ok(())),
            Message::Notify(notification) => self.answer(number, site.inbox.deliver(notification)),
            Message::Push { pool, scatter } => {
                let loan = self.serving.lend(site, pool, End::Dst, scatter);
                self.with_slot(site, number, loan, move |link, site, loan| {
                    link.grant(site, number, loan)
                })
            }
            Message::Landed { whole } => {
                if let Some(loan) =
                    self.serving.granted.remove(&number).filter(|loan| whole && loan.slot.is_some())
                {
                    self.copy(site, number, loan, End::Src, move |link, _, loan| {
                        drop(loan);
                        link.answer(number, Ok(()))
                    });
                }
                Ok(())
            }
            Message::Pull { pool, gather, wire, into } => {
                let (to, loan) =
                    (self.borrow(into), self.serving.lend(site, pool, End::Src, gather));
                let write = move |link: &mut Link, site: &mut Site, loan| {
                    link.write_out(site, number, loan, wire, &to)
                };
                self.with_slot(site, number, loan, move |link, site, loan| match loan.slot {
                    Some(_) => {
                        link.copy(site, number, loan, End::Dst, write);
                        Ok(())
                    }
                    None => write(link, site, loan),
                })
            }
            _ => Ok(()),
        }
    }

    /// Takes `step` once the loan has a slot, if it needs one.
    fn with_slot(
        &mut self,
        site: &mut Site,
        number: u64,
        loan: Result<Loan>,
        step: impl FnOnce(&mut Link, &mut Site, Loan) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let loan = match loan {
            Ok(loan) => loan,
            Err(error) => return self.answer(number, Err(error)),
        };
        let Some(packing) = &loan.packing else { return step(self, site, loan) };
        let (bytes, on_gpu, gpu) = (slot_bytes(packing), packing.on_gpu, loan.gpu.clone());
        let later = self.later(site, number);
        let go_on = |slot: Result<PeerSlot>| {
            later.then(slot.map(|slot| Loan { slot: Some(slot), ..loan }), step)
        };
        match gpu {
            Some(gpu) => site.with_gpu_slot(gpu, on_gpu, go_on),
            None => go_on(site.slots.buffers.pageable(bytes)),
        }
        Ok(())
    }

    /// Runs the copies of a loan that has a slot, and then takes `step`.
    fn copy(
        &self,
        site: &Site,
        number: u64,
        mut loan: Loan,
        slot_end: End,
        step: impl FnOnce(&mut Link, &mut Site, Loan) -> Result<()> + Send + 'static,
    ) {
        let (later, device) =
            (self.later(site, number), loan.gpu.clone().map(|gpu| (gpu, loan.pool.clone())));
        let Some((Packing { copies, .. }, slot)) = loan.packing.take().zip(loan.slot.take()) else {
            return later.then(Err(Error::Internal("a loan has no slot".into())), step);
        };
        let done = move |result: Result<()>, slot| {
            later.then(result.map(|()| Loan { slot: Some(slot), ..loan }), step)
        };
        // SAFETY: `lend` checked the copies against the slot and the pool, which the loan keeps.
        // Exporting a pool leaves it to the caller to keep out of the blocks that peers use.
        unsafe { site.slots.copy(copies, (slot, slot_end), device, Priority::Normal, done) }
    }

    fn grant(&mut self, site: &mut Site, number: u64, loan: Loan) -> Result<()> {
        match site.regions_of(self.port, &loan) {
            Ok(regions) => {
                self.serving.granted.insert(number, loan);
                let lent = self.lend(&regions);
                self.send(number, Message::Grant(lent))
            }
            Err(error) => self.answer(number, Err(error)),
        }
    }

    fn write_out(
        &mut self,
        site: &mut Site,
        number: u64,
        loan: Loan,
        mut wire: Vec<Strided>,
        to: &[Region],
    ) -> Result<()> {
        let whole =
            |slot: &PeerSlot| vec![Range { start: 0, end: slot.range.end - slot.range.start }];
        let source = loan.slot.as_ref().map_or_else(|| joined(loan.pool.spans()), whole);
        let anywhere = [Range { start: 0, end: u64::MAX }];
        let from = match check(&wire, [&source, &anywhere])
            .and_then(|()| site.regions_of(self.port, &loan))
        {
            Ok(from) => from,
            Err(error) => return self.answer(number, Err(error)),
        };
        if let Some(slot) = &loan.slot {
            wire.iter_mut().for_each(|copy| copy.src.shift(slot.range.start));
        }
        // SAFETY: the loan keeps the pool and the slot.
        unsafe { self.write(&wire, &from, to, Purpose::Pull(number, Box::new(loan))) };
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Side;

    const SLOT: &[Range<u64>] = &[Range { start: 0, end: PEER_CHUNK }];

    #[test]
    fn a_copy_that_leaves_its_spans_or_is_malformed_is_refused() {
        let side = |base| Side {
            ids: vec![3, 0],
            planes: vec![base, base + 1000],
            block_stride: 100,
            strides: [20, 0],
        };
        let good = Strided { counts: [2, 1], run: 10, src: side(0), dst: side(5000) };
        let pool = joined(&[5000..5100, 5100..5330, 6000..6330]);
        assert_eq!(check(std::slice::from_ref(&good), [SLOT, &pool]), Ok(()));
        let faults: [fn(&mut Strided); 9] = [
            |copy| copy.run += 1,
            |copy| copy.run = 0,
            |copy| copy.counts[1] = LONGEST_PEER_CHUNK,
            |copy| copy.counts = [1 << 32, 1 << 32],
            |copy| copy.dst.ids[1] = 4,
            |copy| copy.dst.planes[0] = 4999,
            |copy| copy.dst.block_stride = u64::MAX / 3 + 1,
            |copy| copy.src.planes[1] = PEER_CHUNK - 329,
            |copy| copy.src.ids.clear(),
        ];
        for (index, fault) in faults.iter().enumerate() {
            let mut copy = good.clone();
            fault(&mut copy);
            assert!(check(&[copy], [SLOT, &pool]).is_err(), "fault {index}");
        }
    }
}
