//! Finds where a library has begun to listen, which NIXL does not say.

use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::fs;
use std::mem::ManuallyDrop;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{FromRawFd, RawFd};

/// Also returns the addresses at which the process began to listen meanwhile: none without `/proc`.
pub fn during<T>(start: impl FnOnce() -> T) -> (T, Vec<String>) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());
    let (_turn, before) = (ONE_AT_A_TIME.lock(), all());
    (start(), all().difference(&before).map(ToString::to_string).collect())
}

fn all() -> BTreeSet<SocketAddr> {
    let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    entries.filter_map(|entry| address_of(entry.file_name().to_str()?.parse().ok()?)).collect()
}

fn address_of(fd: RawFd) -> Option<SocketAddr> {
    let (mut listens, mut size) = (0i32, size_of::<i32>() as libc::socklen_t);
    // SAFETY: both calls only ask about the number, whatever it is by now, and it is not closed here.
    unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_ACCEPTCONN,
            (&raw mut listens).cast(),
            &mut size,
        );
        (listens != 0).then(|| ManuallyDrop::new(TcpListener::from_raw_fd(fd)).local_addr().ok())?
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_new_listeners_are_found() {
        let listen = || TcpListener::bind("127.0.0.1:0").unwrap();
        let old = listen();
        let ((new, _client), found) =
            during(|| (listen(), std::net::TcpStream::connect(old.local_addr().unwrap())));
        assert_eq!(found, [new.local_addr().unwrap().to_string()]);
    }
}
