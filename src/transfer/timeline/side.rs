//! Chooses the stream that an operation's GPU work goes on.

use super::{Queue, Timeline};
use crate::error::{Result, bail};
use crate::sys::cuda::{Event, OwnedStream, Stream};
use crate::sys::priority::Priority;
use crate::transfer::request::Holds;
use crate::transfer::route::Link;

pub const MAX_SIDE_STREAMS: usize = 256;

/// How an operation stands to the caller's other work.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    Unordered,
    /// After the stream's earlier work, and before its later work.
    Within(Stream),
    /// After the stream's earlier work only.
    After(Stream),
}

impl Order {
    pub fn stream(self) -> Option<Stream> {
        match self {
            Self::Unordered => None,
            Self::Within(stream) | Self::After(stream) => Some(stream),
        }
    }
}

/// Work of one kind shares a stream of ours, and so runs in turn; other kinds run beside it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind {
    pub link: Link,
    pub priority: Priority,
    pub waits_for: WaitsFor,
}

/// What can make work on a stream take long, and so must not hold up work that does not need it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitsFor {
    Nothing,
    /// It hashes beside a copy.
    Link,
    Host,
    /// By the address of its session.
    Peer(usize),
}

impl Timeline {
    /// The caller's stream if the work is within it, else one of ours, which `holds` then keeps.
    /// Work that starts after a caller's stream shares ours only with work after that same stream.
    pub fn queue_for(&self, order: Order, kind: Kind, holds: &mut Holds) -> Result<Queue<'_>> {
        let leader = match order {
            Order::Within(stream) => return self.queue(stream),
            Order::After(stream) => {
                let current = self.device.enter()?;
                current.check_stream(stream)?;
                Some((stream, current.stream_id(stream)?))
            }
            Order::Unordered => None,
        };
        let key = (leader.map(|(_, id)| id), kind);
        let Some(side) = self.side_streams.claim(key, || OwnedStream::new(&self.device))? else {
            bail!(Busy, "all {MAX_SIDE_STREAMS} of the context's own streams have work in flight");
        };
        holds.push(Box::new(side.tenancy()));
        if let Some((stream, _)) = leader {
            let (queue, started) =
                (self.queue(side.get())?, self.events.lease(|| Event::new(&self.device))?);
            queue.current.record(stream, &started)?;
            queue.current.wait_event(queue.stream, &started)?;
            // Our stream stays this leader's while it waits, even if the work is then refused.
            queue.close(Ok(()), vec![Box::new(side.tenancy())])?;
        }
        self.queue(side.get())
    }
}
