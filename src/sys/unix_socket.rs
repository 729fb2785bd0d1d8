//! Unix sockets, and writes into the process at their other end. Only `poll` blocks.
//!
//! The calls that move bytes take addresses, since other threads and processes may be using that memory.
//! rustix would need slices, so they go to libc.

use super::credentials::Credentials;
use super::socket_place::SocketPlace;
use super::sockets;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

/// The most ranges that one call takes.
pub const MOST_RANGES: usize = libc::UIO_MAXIOV as usize;
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
/// A chunk's worth. The kernel lowers it to `net.core.wmem_max`.
const SEND_BUFFER_BYTES: usize = 4 << 20;

/// The most that one message can carry.
pub const MOST_DESCRIPTORS: usize = 253;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS));

/// What a socket carries.
#[derive(Clone, Copy)]
pub enum Kind {
    Bytes,
    Messages,
}

pub struct UnixSocket(OwnedFd);

/// Dropping it removes its file, if it has one.
pub struct Listener {
    socket: Arc<UnixSocket>,
    place: Arc<SocketPlace>,
    name: String,
}

impl Listener {
    pub fn new(place: &Arc<SocketPlace>, name: String, kind: Kind) -> io::Result<Self> {
        let socket = UnixSocket::unconnected(kind)?;
        net::bind(&socket.0, &place.address(&name)?)?;
        let listener = Self { socket: Arc::new(socket), place: place.clone(), name };
        net::listen(&listener.socket.0, libc::SOMAXCONN)?;
        Ok(listener)
    }

    pub fn accept(&self) -> io::Result<UnixSocket> {
        UnixSocket::open(|| net::accept_with(&self.socket.0, FLAGS))
    }

    pub fn is_ready(&self) -> bool {
        self.socket.is_readable()
    }

    pub fn watch(&self) -> Watch<'_> {
        self.socket.watch(false)
    }

    pub fn shared_watch(&self) -> SharedWatch {
        SharedWatch { socket: self.socket.clone(), for_writing: false }
    }

    /// Removes the files of those with such names whose process was killed.
    pub fn remove_abandoned(place: &SocketPlace, prefix: &str) {
        for name in place.old_names(prefix) {
            let connected = UnixSocket::connect(place, &name, Kind::Bytes);
            if connected.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused) {
                place.remove(&name);
            }
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.place.remove(&self.name);
    }
}

/// A descriptor, with what `poll` is to wait for.
pub struct Watch<'a>(PollFd<'a>);

impl<'a> Watch<'a> {
    pub fn readable(fd: BorrowedFd<'a>) -> Self {
        Self(PollFd::from_borrowed_fd(fd, PollFlags::IN))
    }
}

/// What a `Watch` is made from. It keeps its socket open.
pub struct SharedWatch {
    pub socket: Arc<UnixSocket>,
    pub for_writing: bool,
}

impl SharedWatch {
    pub fn watch(&self) -> Watch<'_> {
        self.socket.watch(self.for_writing)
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
        let fd = sockets::open_owned(make)?;
        let _ = net::sockopt::set_socket_send_buffer_size(&fd, SEND_BUFFER_BYTES);
        Ok(Self(fd))
    }

    fn unconnected(kind: Kind) -> io::Result<Self> {
        let kind = match kind {
            Kind::Bytes => SocketType::STREAM,
            Kind::Messages => SocketType::SEQPACKET,
        };
        Self::open(|| net::socket_with(AddressFamily::UNIX, kind, FLAGS, None))
    }

    pub fn connect(place: &SocketPlace, name: &str, kind: Kind) -> io::Result<Self> {
        let address = place.address(name)?;
        let socket = Self::unconnected(kind)?;
        net::connect(&socket.0, &address)?;
        Ok(socket)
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
        self.is_ready(PollFlags::RDHUP)
    }

    /// A closed one is too.
    pub fn is_readable(&self) -> bool {
        self.is_ready(PollFlags::IN)
    }

    fn is_ready(&self, flags: PollFlags) -> bool {
        let mut watch = [PollFd::new(&self.0, flags)];
        let poll = || rustix::event::poll(&mut watch, Some(&Timespec::default()));
        rustix::io::retry_on_intr(poll).is_ok_and(|ready| ready > 0)
    }

    /// Closes the connection for both ends, though the descriptor stays open.
    pub fn shut_down(&self) {
        let _ = net::shutdown(&self.0, net::Shutdown::Both);
    }

    /// The other end sees it as closed, and this one still sees when that does close.
    pub fn stop_sending(&self) {
        let _ = net::shutdown(&self.0, net::Shutdown::Write);
    }

    pub fn send_message(&self, bytes: &[u8], descriptors: &[BorrowedFd]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
            return Err(Errno::TOOMANYREFS.into());
        }
        net::sendmsg(&self.0, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(())
    }

    /// It is empty once the other end has closed.
    pub fn receive_message(&self, most_bytes: usize) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
        let mut bytes = vec![0; most_bytes];
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let buffers = &mut [IoSliceMut::new(&mut bytes)];
        let received = net::recvmsg(&self.0, buffers, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(more) = message {
                descriptors.extend(more);
            }
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        if received.flags.contains(ReturnFlags::TRUNC) {
            return Err(Errno::MSGSIZE.into());
        }
        bytes.truncate(received.bytes);
        Ok((bytes, descriptors))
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
