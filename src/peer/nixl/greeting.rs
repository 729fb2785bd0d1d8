//! Greets a peer, from one new agent after another if those that we have were tried before.

use super::own_agent::OwnAgent;
use crate::error::{Error, Result};
use crate::memory::Session;
use std::time::{Duration, Instant};

/// A new agent is refused only if it happens to listen at a TCP port that the peer has met before.
const MOST_GREETINGS: usize = 16;

/// Returns once the peer has answered. `send` sends one greeting, from the new agent if it is given
/// one, and returns its outcome. It fails as a whole only if the greeting could not be submitted.
///
/// Starting an agent takes long and may call CUDA, so it is done here and not on the driver's thread.
pub fn greet(
    session: &Session,
    timeout: Duration,
    start_agent: impl Fn() -> Result<OwnAgent>,
    send: impl Fn(Option<OwnAgent>) -> Result<Result<()>>,
) -> Result<()> {
    let began = Instant::now();
    for tries in 0..MOST_GREETINGS {
        let mut new_agent = None;
        if tries > 0 {
            new_agent = Some(start_agent().map_err(|error| session.lose(error))?);
        }
        match send(new_agent)? {
            Err(Error::Busy(_)) if tries == 0 || began.elapsed() < timeout => {}
            Err(Error::Busy(_)) => {
                return Err(session.lose(format_args!("it did not answer within {timeout:?}")));
            }
            outcome => return outcome,
        }
    }
    Err(session.lose(format_args!(
        "it has met the ports of {MOST_GREETINGS} agents of ours before; widen UCX_TCP_PORT_RANGE"
    )))
}
