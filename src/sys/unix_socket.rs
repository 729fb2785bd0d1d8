//! Unix sockets, and writes into the process at their other end. Only `poll` blocks.
//!
//! The calls that move bytes take addresses, since other threads and processes may be using that memory.
//! rustix would need slices, so they go to libc.

use super::credentials::Credentials;
use super::sockets;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::Duration;

/// The most ranges that one call takes.
pub const MOST_RANGES: usize = libc::UIO_MAXIOV as usize;
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
/// A chunk's worth. The kernel lowers it to `net.core.wmem_max`.
const SEND_BUFFER_BYTES: usize = 4 << 20;

/// A Unix stream socket. Its address is abstract, so it leaves no file behind.
pub struct UnixSocket(OwnedFd);

/// A descriptor, with what `poll` is to wait for.
pub struct Watch<'a>(PollFd<'a>);

impl<'a> Watch<'a> {
    pub fn readable(fd: BorrowedFd<'a>) -> Self {
        Self(PollFd::from_borrowed_fd(fd, PollFlags::IN))
    }
}

/// Whether the socket was only full or empty, or the kernel was short of memory.
pub fn may_work_later(error: &io::Error) -> bool {
    matches!(Errno::from_io_error(error), Some(Errno::AGAIN | Errno::NOBUFS | Errno::NOMEM))
}

pub fn is_bad_address(error: &io::Error) -> bool {
    Errno::from_io_error(error) == Some(Errno::FAULT)
}

fn checked(result: isize) -> io::Result<usize> {
    usize::try_from(result).map_err(|_| io::Error::last_os_error())
}

fn vectors(ranges: impl Iterator<Item = Range<u64>>) -> Vec<libc::iovec> {
    let vector = |range: Range<u64>| libc::iovec {
        iov_base: range.start as *mut _,
        iov_len: (range.end - range.start) as usize,
    };
    ranges.take(MOST_RANGES).map(vector).collect()
}

impl UnixSocket {
    /// Makes a socket that a child of `fork` closes.
    fn open(make: impl FnOnce() -> rustix::io::Result<OwnedFd>) -> io::Result<Self> {
        let mut made = Err(Errno::BADF);
        let tracked = sockets::open(|| {
            made = make();
            made.as_ref().map_or(-1, AsRawFd::as_raw_fd)
        });
        let fd = made?;
        tracked?;
        let _ = net::sockopt::set_socket_send_buffer_size(&fd, SEND_BUFFER_BYTES);
        Ok(Self(fd))
    }

    fn unconnected() -> io::Result<Self> {
        Self::open(|| net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None))
    }

    pub fn listen(name: &str) -> io::Result<Self> {
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
        let socket = Self::unconnected()?;
        net::bind(&socket.0, &address)?;
        net::listen(&socket.0, libc::SOMAXCONN)?;
        Ok(socket)
    }

    pub fn connect(name: &str) -> io::Result<Self> {
        let address = SocketAddrUnix::new_abstract_name(name.as_bytes())?;
        let socket = Self::unconnected()?;
        net::connect(&socket.0, &address)?;
        Ok(socket)
    }

    pub fn accept(&self) -> io::Result<Self> {
        Self::open(|| net::accept_with(&self.0, FLAGS))
    }

    /// Waits for it to be readable, or with `for_writing` also writable.
    pub fn watch(&self, for_writing: bool) -> Watch<'_> {
        let flags = if for_writing { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        Watch(PollFd::from_borrowed_fd(self.0.as_fd(), flags))
    }

    /// Who is at the other end. This goes to libc, since rustix has no way to say that the process is 0.
    pub fn other_end(&self) -> io::Result<Credentials> {
        let mut other = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut size = size_of::<libc::ucred>() as libc::socklen_t;
        let place = (&raw mut other).cast();
        // SAFETY: the place has the size given.
        let result = unsafe {
            libc::getsockopt(
                self.0.as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                place,
                &mut size,
            )
        };
        checked(result as isize)?;
        Ok(Credentials { process: other.pid, user: other.uid })
    }

    pub fn is_closed(&self) -> bool {
        let mut watch = [PollFd::new(&self.0, PollFlags::RDHUP)];
        rustix::event::poll(&mut watch, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
    }

    /// Sends the first of these bytes, and says how many.
    pub fn send(&self, ranges: impl Iterator<Item = Range<u64>>) -> io::Result<usize> {
        let mut vectors = vectors(ranges);
        // SAFETY: zeros are a valid header. The kernel only reads the ranges, and checks them.
        checked(unsafe {
            let mut header: libc::msghdr = std::mem::zeroed();
            header.msg_iov = vectors.as_mut_ptr();
            header.msg_iovlen = vectors.len() as _;
            libc::sendmsg(self.0.as_raw_fd(), &header, libc::MSG_NOSIGNAL)
        })
    }

    /// Fills the first of these bytes, and says how many: 0 once the other end has closed.
    ///
    /// # Safety
    /// The ranges may be written.
    pub unsafe fn receive(&self, ranges: impl Iterator<Item = Range<u64>>) -> io::Result<usize> {
        let vectors = vectors(ranges);
        // SAFETY: the caller vouches for the ranges.
        checked(unsafe { libc::readv(self.0.as_raw_fd(), vectors.as_ptr(), vectors.len() as i32) })
    }
}

/// Waits that long for one of them, or with `None` for ever, and says of each whether it is ready. If the
/// kernel will not say, all count as ready after a pause.
pub fn poll(watches: Vec<Watch>, timeout: Option<Duration>) -> Vec<bool> {
    let mut fds: Vec<_> = watches.into_iter().map(|watch| watch.0).collect();
    let limit = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
    if rustix::event::poll(&mut fds, limit.as_ref()).is_err() {
        std::thread::sleep(timeout.unwrap_or(Duration::MAX).min(Duration::from_millis(1)));
        return vec![true; fds.len()];
    }
    fds.iter().map(|fd| !fd.revents().is_empty()).collect()
}

/// Copies from our memory to that process's, and says how many bytes.
///
/// # Safety
/// If the process is this one, `to` may be written.
pub unsafe fn write_process(
    process: i32,
    from: impl Iterator<Item = Range<u64>>,
    to: impl Iterator<Item = Range<u64>>,
) -> io::Result<usize> {
    let from = vectors(from);
    let to = vectors(to);
    // SAFETY: both lists have the lengths given, and the caller vouches for `to`.
    checked(unsafe {
        libc::process_vm_writev(
            process,
            from.as_ptr(),
            from.len() as _,
            to.as_ptr(),
            to.len() as _,
            0,
        )
    })
}
