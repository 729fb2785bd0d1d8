//! Takes an operation from the caller's arguments to its request.

use super::engine::{Admitted, Engine};
use super::launch::Launch;
use super::options::Options;
use super::{probe, validate};
use crate::error::{Result, bail};
use crate::memory::{Pool, PoolUse};
use crate::peer::Announcement;
use crate::plan::{Blocks, Pattern, Plan, Route, RouteQuery, Work};
use crate::request::{Holds, RequestHandle, Verification};
use crate::stream::Order;
use std::sync::Arc;

/// A transfer, fill or checksum that has passed validation and has its route, and has yet to move a
/// byte. Its plan lies within its pools, and no destination overlaps another range.
pub struct Operation<'a> {
    launch: Launch<'a>,
    plan: Plan,
    route: Route,
    /// The caller asked to get the digests from the request.
    keeps_digests: bool,
}

/// What every operation holds. It takes one allocation, which counts in a call of a microsecond.
struct InUse {
    _src: PoolUse,
    _dst: PoolUse,
    _admitted: Admitted,
}

impl<'a> Operation<'a> {
    pub fn transfer(
        engine: &'a Arc<Engine>,
        ends: [&'a Blocks<'a>; 2],
        options: Options,
        verification: Verification,
        announcement: Option<Announcement>,
    ) -> Result<Self> {
        validate::transfer(ends[0], ends[1])?;
        if announcement.is_some() && ends.iter().all(|end| end.pool.remote().is_none()) {
            bail!(InvalidArgument, "options ask for a notification, but neither pool is remote");
        }
        Self::new(engine, ends, Work::Copy, options, verification, announcement)
    }

    pub fn fill(
        engine: &'a Arc<Engine>,
        dst: &'a Blocks<'a>,
        pattern: Pattern,
        options: Options,
    ) -> Result<Self> {
        validate::fill(dst)?;
        Self::new(engine, [dst, dst], Work::Fill(pattern), options, Verification::default(), None)
    }

    /// Its request keeps the digests.
    pub fn checksum(
        engine: &'a Arc<Engine>,
        src: &'a Blocks<'a>,
        options: Options,
    ) -> Result<Self> {
        validate::checksum(src)?;
        let verification = Verification { keep: true, ..Verification::default() };
        Self::new(engine, [src, src], Work::Checksum, options, verification, None)
    }

    fn new(
        engine: &'a Arc<Engine>,
        ends: [&'a Blocks<'a>; 2],
        work: Work,
        options: Options,
        mut verification: Verification,
        announcement: Option<Announcement>,
    ) -> Result<Self> {
        let keeps_digests = verification.keep;
        verification.keep |= announcement.as_ref().is_some_and(|it| it.with_digests);
        let query = RouteQuery {
            ends,
            work,
            listed: verification.end,
            needs_digests: verification.needs_digests(),
            preferences: options.preferences,
            held_stream: if let Order::Within(stream) = options.order {
                Some(stream)
            } else {
                None
            },
            peer_in_place: options.peer_in_place,
        };
        let capabilities = probe::probe(engine, &query)?;
        let plan = Plan::new(ends[0].placed(), ends[1].placed(), work.pattern());
        let route = Route::choose(&query, &plan, capabilities);
        let [src, dst] = ends;
        let in_use = InUse {
            _src: src.pool.begin(src.selection.name)?,
            _dst: dst.pool.begin(dst.selection.name)?,
            _admitted: engine.admit()?,
        };
        let holds: Holds = vec![Box::new(in_use)];
        let launch = Launch { engine, query, options, verification, announcement, holds };
        Ok(Self { launch, plan, route, keeps_digests })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn route(&self) -> &Route {
        &self.route
    }

    pub fn query(&self) -> &RouteQuery<'a> {
        &self.launch.query
    }

    pub fn verification(&self) -> &Verification {
        &self.launch.verification
    }

    pub fn keeps_digests(&self) -> bool {
        self.keeps_digests
    }

    /// Refuses a stream as `submit` would.
    pub fn check_stream(&self) -> Result<()> {
        match self.launch.options.order.stream() {
            Some(stream) => self.launch.engine.scheduler()?.queue(stream).map(drop),
            None => Ok(()),
        }
    }

    /// On an error nothing is running. On a blocking route the request has ended, well or badly.
    ///
    /// # Safety
    /// Until the request ends, nothing that is not ordered with it writes its source or touches
    /// its destination.
    pub unsafe fn submit(self) -> Result<RequestHandle> {
        let Self { launch, plan, route, keeps_digests } = self;
        let engine = launch.engine.clone();
        let work = launch.query.work;
        let storages = launch.query.pools().map(Pool::storage);
        let block_count = launch.query.listed_count();
        let bytes = plan.bytes();
        let blocking = route.blocking;
        // SAFETY: the operation is validated, and the caller keeps other users away.
        let request = unsafe { launch.start(plan, route) }?;
        // A blocking checksum has no request for the caller, and returns its failure.
        if !(work == Work::Checksum && blocking) {
            engine.log_failure(&request);
        }
        if work == Work::Copy {
            engine.counters.begin(storages);
            request.on_end(move |outcome| engine.counters.end(storages, bytes, &outcome.result));
        }
        if blocking {
            let _ = request.join();
        }
        Ok(RequestHandle::new(request, block_count, keeps_digests))
    }
}
