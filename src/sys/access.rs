//! Tries an address through the kernel, which answers with an error where our own access would bring a
//! signal. It uses futex operations, since they need no descriptor and no sandbox forbids them.
//! Each faults in one page. They go through libc, since rustix would need a reference to the address.

use super::mapping::SMALL_PAGE;
use rustix::io::Errno;
use rustix::mm::{MsyncFlags, msync};
use std::io;
use std::ops::Range;

/// Applies `operation` to the word around `address`, and asks that no thread be woken.
fn futex_faults(address: u64, operation: libc::c_int, argument: libc::c_int) -> bool {
    let word = address & !3;
    let operation = operation | libc::FUTEX_PRIVATE_FLAG;
    // SAFETY: the kernel checks the address, and neither operation used here changes the word.
    let status =
        unsafe { libc::syscall(libc::SYS_futex, word, operation, 0, 0u64, word, argument) };
    status < 0 && io::Error::last_os_error().raw_os_error() == Some(libc::EFAULT)
}

pub fn can_read(address: u64) -> bool {
    !futex_faults(address, libc::FUTEX_CMP_REQUEUE, 0)
}

/// Adds 0 atomically, so a write by another thread is not lost.
pub fn can_write(address: u64) -> bool {
    let add_nothing = libc::FUTEX_OP(libc::FUTEX_OP_ADD, 0, libc::FUTEX_OP_CMP_EQ, 0);
    !futex_faults(address, libc::FUTEX_WAKE_OP, add_nothing)
}

/// Where the unreadable end of `range` begins, if it has one.
pub fn unreadable_tail(range: Range<u64>) -> Option<u64> {
    first_failure(range, can_read)
}

/// The first address of `range` that is not mapped. This faults in nothing.
pub fn first_hole(range: Range<u64>) -> Option<u64> {
    let page = rustix::param::page_size() as u64;
    let start = range.start / page * page;
    first_failure(range, |last| {
        // SAFETY: with this flag the call only checks that the range is mapped.
        let synced = unsafe { msync(start as _, (last + 1 - start) as usize, MsyncFlags::ASYNC) };
        synced != Err(Errno::NOMEM)
    })
}

/// Bisects for the page from which `passes` is false. It asks once if the last byte passes.
fn first_failure(range: Range<u64>, passes: impl Fn(u64) -> bool) -> Option<u64> {
    if passes(range.end - 1) {
        return None;
    }
    let mut pages = range.start / SMALL_PAGE..(range.end - 1) / SMALL_PAGE;
    while !pages.is_empty() {
        let middle = pages.start.midpoint(pages.end);
        if passes(middle * SMALL_PAGE) {
            pages.start = middle + 1;
        } else {
            pages.end = middle;
        }
    }
    Some(range.start.max(pages.start * SMALL_PAGE))
}
