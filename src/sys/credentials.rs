//! Which user a process runs as.

use rustix::process::{Pid, geteuid, test_kill_process};

#[derive(Clone, Copy)]
pub struct Credentials {
    /// 0 if the process is in a namespace that we cannot see.
    pub process: i32,
    pub user: u32,
}

pub fn current_user() -> u32 {
    geteuid().as_raw()
}

/// The kernel decides this by the real users, whatever a namespace shows.
pub fn may_signal(process: i32) -> bool {
    Pid::from_raw(process.max(0)).is_some_and(|process| test_kill_process(process).is_ok())
}
