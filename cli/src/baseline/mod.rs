//! Plain driver and system calls for the command: the baselines, reading results back without
//! kvlift, its scratch files, and the life of its peer.

mod copies;
mod cuda;
mod driver;
mod gemm;
pub mod nixl;
mod scratch;
mod zero_copy;

pub use copies::Copies;
pub use driver::{Driver, Stream};
pub use gemm::{Blas, Gemms};
pub use scratch::{Folder, Scratch};
pub use zero_copy::ZeroCopy;

use anyhow::{Context, Result};

/// Has this process killed when the thread that started it ends.
pub fn die_with_parent() -> Result<()> {
    // SAFETY: the call takes no pointer.
    if unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) } != 0 {
        return Err(std::io::Error::last_os_error()).context("prctl");
    }
    Ok(())
}
