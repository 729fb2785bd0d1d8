//! Keeps the UCX under NIXL from the host's signals and standard output, and looks after its sockets.
//!
//! The environment is left alone: changing it is unsafe beside other threads, and reaches the host's
//! children. The host may use this same UCX, so what it does there is passed through.
//!
//! The functions that stand in for libc's call libc, since they pass on its arguments and `errno`.

use super::calls::is_calling;
use super::library::open;
use super::objects::{self, Object};
use crate::error::{Error, Result};
use crate::sys::preflight;
use crate::sys::sockets::{self, Socket};
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int, c_uint, c_void};
use std::io::{self, Write};
use std::mem::transmute;
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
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

/// A function of UCX's, and the shared object that it is in.
struct Symbol<'a> {
    address: *mut c_void,
    object: &'a Object,
}

/// Call once, when the plug-in has been loaded and before it starts. `before` is what was loaded earlier.
pub fn prepare(plugin: &Path, before: &[Object]) -> Result<()> {
    let name = CString::new(plugin.as_os_str().as_bytes()).unwrap_or_default();
    let handle = open(&name, libc::RTLD_NOLOAD).map_err(Error::Nixl)?;
    let loaded = objects::loaded();
    let find = |name: &CStr| {
        // SAFETY: the handle is open, and the name ends in a NUL.
        let address = unsafe { libc::dlsym(handle, name.as_ptr()) };
        match loaded.iter().find(|object| !address.is_null() && object.contains(address)) {
            Some(object) => Ok(Symbol { address, object }),
            None => Err(Error::Nixl(format!("the UCX of {} lacks {name:?}", plugin.display()))),
        }
    };
    let disable_signals = find(c"ucs_debug_disable_signals")?;
    let push_log_handler = find(c"ucs_log_push_handler")?.address;
    let libucs = disable_signals.object;
    let libuct = find(c"uct_query_components")?.object;
    // SAFETY: the handle is never closed, so UCX stays loaded. The signatures are those of its headers.
    unsafe {
        if !before.iter().any(|object| object.contains(disable_signals.address)) {
            WE_LOADED_IT.store(true, Ordering::Relaxed);
            transmute::<*mut c_void, extern "C" fn()>(disable_signals.address)();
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
    if !socket.is_open() {
        return None;
    }
    // SAFETY: the socket is open, and UCX keeps a listener for as long as its agent lives.
    let fd = unsafe { BorrowedFd::borrow_raw(socket.fd) };
    if rustix::net::sockopt::socket_acceptconn(fd) != Ok(true) {
        return None;
    }
    rustix::net::getsockname(fd).ok()?.try_into().ok()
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
            let _ = MADE.try_with(|made| {
                if let Some(made) = made.borrow_mut().as_mut() {
                    made.push(socket);
                }
            });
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
    if preflight::check_descriptors(ACCEPTING_DESCRIPTORS, "a peer").is_ok() {
        match sockets::open(take) {
            Ok(socket) => return socket.fd,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return fail_with(Some(libc::EAGAIN));
            }
            Err(_) => {}
        }
    }
    // The connection stays queued, so UCX's thread would spin until there are descriptors.
    std::thread::sleep(Duration::from_millis(1));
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
