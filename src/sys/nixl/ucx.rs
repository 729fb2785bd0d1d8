//! Keeps the UCX under NIXL from the host's signals and standard output, and looks after its sockets.
//!
//! The environment is left alone: changing it is unsafe beside other threads, and reaches the host's
//! children. The host may use this same UCX, so what it does there is passed through.

use super::library::{is_calling, open};
use super::objects::{self, Object};
use crate::error::{Error, Result};
use crate::sys::preflight;
use crate::sys::sockets::{self, Socket};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::io::{self, Write};
use std::mem::{ManuallyDrop, transmute};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::FromRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// A socket, and those that UCX opens for a moment to set up its connection.
const ACCEPTING_DESCRIPTORS: usize = 8;

/// The host had not loaded this UCX before us.
static WE_LOADED_IT: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// The sockets that UCX has made on this thread, while `listeners_made_by` asks.
    static MADE: RefCell<Option<Vec<Socket>>> = const { RefCell::new(None) };
}

/// Call once, when the plug-in has been loaded and before it starts. `before` is what was loaded earlier.
pub fn prepare(plugin: &Path, before: &[Object]) -> Result<()> {
    let name = CString::new(plugin.as_os_str().as_bytes()).unwrap_or_default();
    let handle = open(&name, libc::RTLD_NOLOAD).map_err(Error::Nixl)?;
    let loaded = objects::loaded();
    let find = |name: &CStr| {
        // SAFETY: the handle is open, and the name ends in a NUL.
        let address = unsafe { libc::dlsym(handle, name.as_ptr()) };
        let object = loaded.iter().find(|object| !address.is_null() && object.contains(address));
        let lacking = || Error::Nixl(format!("the UCX of {} lacks {name:?}", plugin.display()));
        object.map(|object| (address, object)).ok_or_else(lacking)
    };
    let (give_back_signals, libucs) = find(c"ucs_debug_disable_signals")?;
    let (push_log_handler, _) = find(c"ucs_log_push_handler")?;
    let (_, libuct) = find(c"uct_query_components")?;
    // SAFETY: the handle is never closed, so UCX stays loaded. The signatures are those of its headers.
    unsafe {
        if !before.iter().any(|object| object.contains(give_back_signals)) {
            WE_LOADED_IT.store(true, Ordering::Relaxed);
            transmute::<*mut c_void, extern "C" fn()>(give_back_signals)();
        }
        libucs.redirect(c"socket", make_socket as *const ())?;
        libuct.redirect(c"socket", make_socket as *const ())?;
        libucs.redirect(c"accept", accept as *const ())?;
        if std::env::var_os("UCX_LOG_FILE").is_none() {
            transmute::<*mut c_void, extern "C" fn(*const ())>(push_log_handler)(log as *const ());
        }
    }
    Ok(())
}

/// Also returns the TCP addresses at which UCX began to listen in `start`, which NIXL does not say.
pub fn listeners_made_by<T>(start: impl FnOnce() -> T) -> (T, Vec<SocketAddr>) {
    MADE.set(Some(Vec::new()));
    let value = start();
    (value, MADE.take().into_iter().flatten().filter_map(listening_address).collect())
}

fn listening_address(socket: Socket) -> Option<SocketAddr> {
    let mut listens = 0i32;
    let mut size = size_of::<i32>() as libc::socklen_t;
    let place = (&raw mut listens).cast();
    // SAFETY: the calls only ask about the socket, which is still UCX's and is not closed here.
    unsafe {
        let fd = socket.is_open().then_some(socket.fd)?;
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_ACCEPTCONN, place, &mut size);
        (listens != 0).then(|| ManuallyDrop::new(TcpListener::from_raw_fd(fd)).local_addr().ok())?
    }
}

fn fail_with(code: Option<c_int>) -> c_int {
    // SAFETY: it is this thread's `errno`.
    unsafe { *libc::__errno_location() = code.unwrap_or(libc::EIO) };
    -1
}

/// UCX's `socket`. Ours are closed by `fork` and `exec`.
extern "C" fn make_socket(domain: c_int, kind: c_int, protocol: c_int) -> c_int {
    // SAFETY: `socket` has no preconditions.
    let make = |kind| unsafe { libc::socket(domain, kind, protocol) };
    if !is_calling() {
        return make(kind);
    }
    match sockets::open(|| make(kind | libc::SOCK_CLOEXEC)) {
        Ok(socket) => {
            let _ = MADE.try_with(|made| made.borrow_mut().as_mut().map(|made| made.push(socket)));
            socket.fd
        }
        Err(error) => fail_with(error.raw_os_error()),
    }
}

/// UCX's `accept`. UCX closes a listener for good at any error, so for ours it is told only to try again.
unsafe extern "C" fn accept(
    listener: c_int,
    address: *mut libc::sockaddr,
    size: *mut libc::socklen_t,
) -> c_int {
    if !sockets::is_ours(listener) {
        // SAFETY: the arguments are those of UCX's call.
        return unsafe { libc::accept(listener, address, size) };
    }
    // SAFETY: the same. UCX's listeners do not block.
    let take = || unsafe { libc::accept4(listener, address, size, libc::SOCK_CLOEXEC) };
    let room = preflight::check_descriptors(ACCEPTING_DESCRIPTORS, "a peer");
    match room.map(|()| sockets::open(take)) {
        Ok(Ok(socket)) => return socket.fd,
        Ok(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
        // The connection stays queued, so UCX's thread would spin until there are descriptors.
        _ => std::thread::sleep(Duration::from_millis(1)),
    }
    fail_with(Some(libc::EAGAIN))
}

unsafe extern "C" {
    /// On x86-64 and AArch64, a `va_list` is passed as a pointer.
    fn vsnprintf(text: *mut c_char, size: usize, format: *const c_char, list: *mut c_void)
    -> c_int;
}

/// A `ucs_log_func_t` that writes to standard error, in place of UCX's own for standard output.
unsafe extern "C" fn log(
    _file: *const c_char,
    _line: c_uint,
    _function: *const c_char,
    level: c_int,
    _component: *const c_void,
    format: *const c_char,
    list: *mut c_void,
) -> c_int {
    const HANDLED: c_int = 0;
    const PASSED_ON: c_int = 1;
    let level = match level {
        // UCX writes a fatal one to standard error itself, and aborts.
        0 => return PASSED_ON,
        _ if !WE_LOADED_IT.load(Ordering::Relaxed) && !is_calling() => return PASSED_ON,
        1 => "ERROR",
        2 => "WARN",
        3 => "DIAG",
        4 => "INFO",
        _ => "DEBUG",
    };
    let mut buffer = [0; 2048];
    // SAFETY: the format and its arguments are UCX's, and the text is cut to end in a NUL.
    let text = unsafe {
        vsnprintf(buffer.as_mut_ptr(), buffer.len(), format, list);
        CStr::from_ptr(buffer.as_ptr()).to_string_lossy()
    };
    let _ = io::stderr().write_all(format!("UCX {level} {text}\n").as_bytes());
    HANDLED
}
