//! What a caller asks of a peer: a greeting, a notification, or one chunk of a transfer.

use super::address::Address;
use super::inbox::Notification;
use super::message::Packing;
use super::ports::Port;
use super::slots::OnDevice;
use crate::error::{Error, Result};
use crate::memory::{PoolUse, Session};
use crate::plan::Strided;
use crate::request::{Request, WriteWatch};
use crate::sync::Priority;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

pub struct Exchange {
    // The memory is let go before anyone is told of the end.
    pub(super) task: Task,
    pub(super) session: Arc<Session>,
    pub(super) terms: Terms,
    reply: Reply,
}

pub struct Terms {
    pub priority: Priority,
    /// How long the peer may take over an answer.
    pub timeout: Duration,
    /// The request whose cancel stops it, if any.
    pub request: Option<Arc<Request>>,
}

pub enum Task {
    Greet(Greeting),
    Notify(Notification),
    Push(Wire),
    Pull(Wire),
}

pub struct Greeting {
    pub address: Address,
    /// For when each of our agents has tried it before.
    pub spare: Option<Port>,
}

/// A chunk's way between this process and a peer's pool.
pub struct Wire {
    pub pool: u64,
    /// What NIXL writes.
    pub copies: Vec<Strided>,
    /// Between the owner's slot and its pool, unless NIXL touches that in place.
    pub at_owner: Option<Packing>,
    pub local: Local,
}

/// What NIXL touches in this process.
pub enum Local {
    Pool(PoolUse),
    /// It is reused even if a write from it is given up on, so that write may only go to the owner's slot.
    Staging(Arc<dyn Send + Sync>, Range<u64>),
    /// A slot of the exchange's own, which these copies fill for a push, or empty once all of a pull
    /// has arrived. It is on the GPU if their other end is.
    Slot(Vec<Strided>, Option<OnDevice>),
}

pub struct ExchangeFailure {
    pub error: Error,
    /// Lives for as long as the chunk's destination may still be written.
    pub unsettled: WriteWatch,
}

/// Is sent once: at the latest when it is dropped, as a failure.
struct Reply {
    session: Arc<Session>,
    done: Option<Done>,
}

type Done = Box<dyn FnOnce(Result<(), ExchangeFailure>) + Send>;

impl Reply {
    fn send(&mut self, result: Result<()>, unsettled: WriteWatch) {
        if let Some(done) = self.done.take() {
            done(result.map_err(|error| ExchangeFailure { error, unsettled }));
        }
    }
}

impl Drop for Reply {
    fn drop(&mut self) {
        if self.done.is_some() {
            self.send(Err(self.session.lose("the connection is gone")), WriteWatch::default());
        }
    }
}

impl Exchange {
    /// `done` is brief, and calls no CUDA.
    ///
    /// # Safety
    /// The local ends of a wire's copies lie within its `local`, and fit any slot on their way.
    /// The other end of a slot's copies is in their device pool, or else is host memory that is valid
    /// until `done`; nothing else writes it until then.
    pub unsafe fn new(
        session: Arc<Session>,
        task: Task,
        terms: Terms,
        done: impl FnOnce(Result<(), ExchangeFailure>) + Send + 'static,
    ) -> Self {
        let reply = Reply { session: session.clone(), done: Some(Box::new(done)) };
        Self { task, session, terms, reply }
    }

    pub(super) fn end(self, result: Result<()>) {
        let Self { task, mut reply, .. } = self;
        drop(task);
        reply.send(result, WriteWatch::default());
    }

    /// Tells the caller of a failure now, and keeps the memory that the peer may still use.
    pub(super) fn give_up(&mut self, error: Error, unsettled: WriteWatch) {
        self.reply.send(Err(error), unsettled);
    }

    pub(super) fn is_given_up(&self) -> bool {
        self.reply.done.is_none()
    }

    /// Fails once its peer is lost or its request is cancelled.
    pub(super) fn check(&self) -> Result<()> {
        self.session.check()?;
        match &self.terms.request {
            Some(request) if request.is_cancelled() => Err(Error::Cancelled),
            _ => Ok(()),
        }
    }

    /// Ends a greeting with `Error::Busy`, which no other end of one has. Its session is not lost.
    pub(super) fn ask_for_another_agent(self) {
        let error = Error::Busy(format!("every agent of ours has tried {} before", self.session));
        self.end(Err(error));
    }

    /// `None` unless it is a chunk.
    pub(super) fn wire(&self) -> Option<&Wire> {
        match &self.task {
            Task::Push(wire) | Task::Pull(wire) => Some(wire),
            Task::Greet(_) | Task::Notify(_) => None,
        }
    }

    /// Loses its session, because the peer has taken too long.
    pub(super) fn time_out(&self) {
        self.session.lose(format_args!("it did not answer within {:?}", self.terms.timeout));
    }
}
