//! The peer protocol, as a state machine with no I/O, threads, CUDA or clock.
//!
//! Every chunk, greeting and notification is an *exchange*: one side *asks*, and the other *serves*.
//! Bytes only ever move by writes, into memory that the other side has lent for that one exchange. So
//! each side knows when its memory may be written, and a pull cannot crash the owner as a NIXL read
//! over TCP can.
//!
//! | Exchange | The asking side sends | The serving side sends |
//! |---|---|---|
//! | Greeting | `Hello` | `Answer`, or `TriedBefore` |
//! | Notification | `Notify` | `Answer` |
//! | Pull | `Pull`, which lends the destination | The bytes, then `Answer` |
//! | Push | `Push`; after the grant, the bytes, then `PushEnded` | `Grant`, which lends the destination; `Answer` if it had to unpack a slot |
//!
//! A `Machine` stands for one connection. Its driver gives it an `Event` and the time, and carries out
//! every `Action` that results, in order. If an action ends at once, the driver reports that at once.
//! Any other event waits until no action is left.

mod action;
mod asking;
mod event;
mod exchange;
mod machine;
mod served;
mod serving;
#[cfg(test)]
mod simulation;
mod time;
mod window;

pub use action::{Action, AskAction, ServeAction};
pub use event::{AskEvent, Event, ServeEvent};
pub use exchange::{Active, Exchange, Failure, Kind, OwnSlot, Resources, Staging};
pub use machine::{Closing, Machine};
pub use served::{ChunkRequest, Served, ServedId};
pub use time::Time;
pub use window::WINDOW;
