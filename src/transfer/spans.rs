//! Validates copies that are given by their addresses, and starts them.

use super::engine::Engine;
use super::submit::Submitted;
use crate::error::{Result, bail};
use crate::memory::{AddressMap, MemoryIndex, MemoryUse};
use crate::plan::{Located, Spans};
use crate::request::{Holds, Traffic};
use crate::stream::Delays;
use crate::sys::cuda::Stream;
use std::sync::Arc;

/// On an error nothing is running.
///
/// # Safety
/// Until the request ends, nothing that is not ordered with it writes a source or touches a destination.
pub unsafe fn copy_spans(
    engine: &Arc<Engine>,
    memories: &MemoryIndex,
    spans: Spans,
    stream: Stream,
) -> Result<Submitted> {
    let gpu = engine.gpu()?;
    let (map, located, in_use) = locate(memories, spans)?;
    if let Some(clash) = located.find_clash() {
        let (list, rule) = match clash.is_written_twice {
            true => ("destinations", "a call may write a byte once"),
            false => ("sources", "a call may not write what it reads"),
        };
        bail!(Overlap, "destinations[{}] overlaps {list}[{}]: {rule}", clash.written, clash.other);
    }
    let mut traffic = Traffic::default();
    for stretch in &located.stretches {
        traffic.add(stretch.memories.map(|index| map.entries[index].storage), stretch.bytes);
    }
    let mut holds: Holds = vec![Box::new((in_use, engine.admit()?))];
    let queue = gpu.scheduler.queue(stream)?;
    // SAFETY: the spans were checked above, the holds keep their memories and the engine, and the caller
    // keeps other users away.
    let queued = unsafe { gpu.enqueue_spans(&queue, &located, &map, traffic.total(), &mut holds) };
    let request = queue.close(queued, holds)?;
    engine.follow_transfer(&request, traffic);
    Ok(Submitted::plain(request, spans.sizes.len(), Delays { stream: Some(stream), peer: None }))
}

/// Finds the spans' memories, and starts to use them.
fn locate<'a>(
    memories: &MemoryIndex,
    spans: Spans<'a>,
) -> Result<(Arc<AddressMap>, Located<'a>, Vec<MemoryUse>)> {
    loop {
        let map = memories.map();
        match spans.locate(&map) {
            Ok(located) => {
                let mut is_used = vec![false; map.entries.len()];
                located
                    .stretches
                    .iter()
                    .flat_map(|it| it.memories)
                    .for_each(|it| is_used[it] = true);
                let used = map.entries.iter().zip(is_used).filter(|(_, is_used)| *is_used);
                if let Some(in_use) = used.map(|(entry, _)| entry.begin()).collect() {
                    return Ok((map, located, in_use));
                }
            }
            // A memory that is gone may hide one that has taken its place.
            Err(_) if map.is_stale() => {}
            Err(error) => return Err(error),
        }
        memories.forget_map();
    }
}
