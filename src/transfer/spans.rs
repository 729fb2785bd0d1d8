//! Validates copies that are given by their addresses, and starts them.

use super::engine::Engine;
use super::submit::Submitted;
use crate::error::{Result, bail};
use crate::memory::{AddressMap, MemoryIndex, MemoryUse, Storage};
use crate::plan::{Span, Spans};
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
    let (map, traffic, in_use) = loop {
        let map = memories.map();
        let (traffic, is_used) = match locate(&map, spans) {
            // A memory that is gone may hide one that has taken its place.
            Err(_) if map.is_stale() => {
                memories.forget_map();
                continue;
            }
            located => located?,
        };
        let used = map.entries.iter().zip(is_used).filter(|(_, is_used)| *is_used);
        match used.map(|(entry, _)| entry.begin()).collect::<Option<Vec<MemoryUse>>>() {
            Some(in_use) => break (map, traffic, in_use),
            None => memories.forget_map(),
        }
    };
    if let Some(clash) = spans.find_clash() {
        let (list, rule) = match clash.is_written_twice {
            true => ("destinations", "a call may write a byte once"),
            false => ("sources", "a call may not write what it reads"),
        };
        bail!(Overlap, "destinations[{}] overlaps {list}[{}]: {rule}", clash.written, clash.other);
    }
    let mut holds: Holds = vec![Box::new((in_use, engine.admit()?))];
    let queue = gpu.scheduler.queue(stream)?;
    // SAFETY: the spans were checked above, the holds keep their memories and the engine, and the caller
    // keeps other users away.
    let queued = unsafe { gpu.enqueue_spans(&queue, spans, &map, traffic.total(), &mut holds) };
    let request = queue.close(queued, holds)?;
    engine.follow_transfer(&request, traffic);
    Ok(Submitted::plain(request, spans.sizes.len(), Delays { stream: Some(stream), peer: None }))
}

/// Finds each span's two memories. Returns what moves, and for each of the map's whether it is used.
fn locate(map: &AddressMap, spans: Spans) -> Result<(Traffic, Vec<bool>)> {
    let mut is_used = vec![false; map.entries.len()];
    // By whether the source is the GPU, and whether the destination is.
    let mut bytes = [[0u64; 2]; 2];
    let mut found = [0; 2];
    for Span { index, from, to, size } in spans.iter() {
        for (end, (list, address)) in
            [("sources", from), ("destinations", to)].into_iter().enumerate()
        {
            let Some(entry) = map.find(address, size, found[end]) else {
                bail!(
                    OutOfRange,
                    "{list}[{index}] is {address:#x} and sizes[{index}] is {size}, but no one device or pinned \
                     memory of the context has those bytes: register them with kvlift_memory_register"
                );
            };
            found[end] = entry;
            is_used[entry] = true;
        }
        let [src, dst] = found.map(|entry| &map.entries[entry]);
        if !dst.is_writable {
            bail!(
                InvalidArgument,
                "destinations[{index}] is {to:#x}, which lies in read-only memory"
            );
        }
        let [from_gpu, to_gpu] = [src, dst].map(|it| usize::from(it.storage == Storage::Device));
        bytes[from_gpu][to_gpu] = bytes[from_gpu][to_gpu].saturating_add(size);
    }
    let mut traffic = Traffic::default();
    let storages = [Storage::Pinned, Storage::Device];
    for (src, row) in storages.into_iter().zip(bytes) {
        let moved = storages.into_iter().zip(row).filter(|(_, bytes)| *bytes > 0);
        moved.for_each(|(dst, bytes)| traffic.add([src, dst], bytes));
    }
    Ok((traffic, is_used))
}
