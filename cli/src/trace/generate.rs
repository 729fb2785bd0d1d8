//! A workload for when there is no trace.

use super::id_size::{IdSize, USUAL_TOKENS};
use super::read::Trace;

const OPEN_CONVERSATIONS: usize = 150;

/// Made-up conversations: all share a system prompt, and each turn resends the history.
pub fn generate(count: usize, id_size: Option<IdSize>) -> Trace {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut conversations = vec![vec![0u64]; OPEN_CONVERSATIONS];
    let mut fresh_ids = 1..;
    let mut requests = Vec::with_capacity(count);
    for _ in 0..count {
        let history = &mut conversations[rng.usize(..OPEN_CONVERSATIONS)];
        if rng.u32(..4) == 0 {
            history.truncate(1);
        }
        history.extend(fresh_ids.by_ref().take(rng.usize(1..16)));
        requests.push(history.clone());
    }
    let id_size = id_size.unwrap_or_else(|| IdSize::known(USUAL_TOKENS, "as generated"));
    Trace { requests, id_size }
}
