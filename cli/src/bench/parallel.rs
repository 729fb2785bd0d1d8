//! Shares work on a large buffer among the cores. With one, it would take most of a run's time.

use std::num::NonZero;
use std::sync::LazyLock;
use std::thread;

/// Fewer bytes are not worth a thread.
const SMALLEST_PART: usize = 1 << 20;
/// More would only wait for the memory.
const MOST_THREADS: usize = 16;

static THREADS: LazyLock<usize> =
    LazyLock::new(|| thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS));

fn part_bytes(bytes: usize) -> usize {
    bytes.div_ceil(*THREADS).max(1).next_multiple_of(SMALLEST_PART)
}

/// Calls `read` with the offset and the bytes of each part, and gives its results in order.
pub fn read_parts<T: Send>(bytes: &[u8], read: impl Fn(u64, &[u8]) -> T + Sync) -> Vec<T> {
    let size = part_bytes(bytes.len());
    let read = &read;
    thread::scope(|scope| {
        let parts = bytes.chunks(size).zip((0..).step_by(size));
        let threads: Vec<_> =
            parts.map(|(part, offset)| scope.spawn(move || read(offset, part))).collect();
        threads.into_iter().map(|thread| thread.join().expect("a reader does not panic")).collect()
    })
}

/// Calls `write` with the offset and the bytes of each part.
pub fn write_parts(bytes: &mut [u8], write: impl Fn(u64, &mut [u8]) + Sync) {
    let size = part_bytes(bytes.len());
    let write = &write;
    thread::scope(|scope| {
        for (part, offset) in bytes.chunks_mut(size).zip((0..).step_by(size)) {
            scope.spawn(move || write(offset, part));
        }
    });
}
