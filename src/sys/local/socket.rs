//! The system calls of the local transport. Only `poll` blocks.

use crate::sys::sockets;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::ptr;
use std::time::Duration;

/// The most ranges that one call takes.
pub const MOST_RANGES: usize = libc::UIO_MAXIOV as usize;
const FLAGS: i32 = libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
/// A chunk's worth. The kernel lowers it to `net.core.wmem_max`.
const SEND_BUFFER_BYTES: i32 = 4 << 20;

/// A Unix stream socket. Its address is abstract, so it leaves no file behind.
pub struct Socket(OwnedFd);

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

type AddressCall = unsafe extern "C" fn(i32, *const libc::sockaddr, libc::socklen_t) -> i32;

impl Socket {
    fn own(make: impl FnOnce() -> RawFd) -> io::Result<Self> {
        let fd = sockets::open(make)?.fd;
        let bytes = SEND_BUFFER_BYTES;
        // SAFETY: the descriptor is new, and nothing else owns it. The option has the size given.
        unsafe {
            libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_SNDBUF, (&raw const bytes).cast(), 4);
            Ok(Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    fn with_address(name: &str, call: AddressCall) -> io::Result<Self> {
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
        let path = address.sun_path.get_mut(1..=name.len()).ok_or(io::ErrorKind::InvalidInput)?;
        path.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
        let size = size_of::<libc::sa_family_t>() + 1 + name.len();
        // SAFETY: `socket` has no preconditions.
        let socket =
            Self::own(|| unsafe { libc::socket(libc::AF_UNIX, libc::SOCK_STREAM | FLAGS, 0) })?;
        // SAFETY: the address has at least the size given.
        checked(unsafe { call(socket.fd(), (&raw const address).cast(), size as _) } as isize)?;
        Ok(socket)
    }

    pub fn listen(name: &str) -> io::Result<Self> {
        let socket = Self::with_address(name, libc::bind)?;
        // SAFETY: the descriptor is ours.
        checked(unsafe { libc::listen(socket.fd(), libc::SOMAXCONN) } as isize)?;
        Ok(socket)
    }

    pub fn connect(name: &str) -> io::Result<Self> {
        Self::with_address(name, libc::connect)
    }

    pub fn accept(&self) -> io::Result<Self> {
        // SAFETY: the descriptor is ours, and no address is asked for.
        Self::own(|| unsafe { libc::accept4(self.fd(), ptr::null_mut(), ptr::null_mut(), FLAGS) })
    }

    pub fn fd(&self) -> RawFd {
        self.0.as_raw_fd()
    }

    /// Who is at the other end. The process is 0 if it is in a namespace that we cannot see.
    pub fn other_end(&self) -> io::Result<libc::ucred> {
        let mut other = libc::ucred { pid: 0, uid: 0, gid: 0 };
        let mut size = size_of::<libc::ucred>() as libc::socklen_t;
        let place = (&raw mut other).cast();
        // SAFETY: the place has the size given.
        let result = unsafe {
            libc::getsockopt(self.fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, place, &mut size)
        };
        checked(result as isize).map(|_| other)
    }

    pub fn is_closed(&self) -> bool {
        let mut watch = libc::pollfd { fd: self.fd(), events: libc::POLLRDHUP, revents: 0 };
        // SAFETY: there is one entry.
        unsafe { libc::poll(&mut watch, 1, 0) > 0 }
    }

    /// Sends the first of these bytes, and says how many.
    pub fn send(&self, ranges: impl Iterator<Item = Range<u64>>) -> io::Result<usize> {
        let mut vectors = vectors(ranges);
        // SAFETY: zeros are a valid header. The kernel only reads the ranges, and checks them.
        checked(unsafe {
            let mut header: libc::msghdr = std::mem::zeroed();
            header.msg_iov = vectors.as_mut_ptr();
            header.msg_iovlen = vectors.len() as _;
            libc::sendmsg(self.fd(), &header, libc::MSG_NOSIGNAL)
        })
    }

    /// Fills the first of these bytes, and says how many: 0 once the other end has closed.
    ///
    /// # Safety
    /// The ranges may be written.
    pub unsafe fn receive(&self, ranges: impl Iterator<Item = Range<u64>>) -> io::Result<usize> {
        let vectors = vectors(ranges);
        // SAFETY: the caller vouches for the ranges.
        checked(unsafe { libc::readv(self.fd(), vectors.as_ptr(), vectors.len() as i32) })
    }
}

/// Waits that long for one of them, or with `None` for ever. If the kernel will not say, all count as
/// ready after a pause.
pub fn poll(watches: &mut [libc::pollfd], timeout: Option<Duration>) {
    let limit = timeout.map(|timeout| libc::timespec {
        tv_sec: timeout.as_secs() as _,
        tv_nsec: timeout.subsec_nanos().into(),
    });
    let limit = limit.as_ref().map_or(ptr::null(), ptr::from_ref);
    // SAFETY: the slice has the length given, and the limit is NULL or outlives the call.
    if unsafe { libc::ppoll(watches.as_mut_ptr(), watches.len() as _, limit, ptr::null()) } < 0 {
        std::thread::sleep(timeout.unwrap_or(Duration::MAX).min(Duration::from_millis(1)));
        watches.iter_mut().for_each(|watch| watch.revents = watch.events);
    }
}

/// Copies from our memory to that process's, and says how many bytes.
///
/// # Safety
/// If the process is this one, `to` may be written.
pub unsafe fn write_process(
    process: libc::pid_t,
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
