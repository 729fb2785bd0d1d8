use super::arguments::{Constants, borrow_path, borrow_text, constants, extensible, read_struct};
use super::request::timeout;
use crate::error::{Result, bail};
use crate::peer::{NixlSettings, TransportChoice};
use std::ffi::c_char;
use std::time::Duration;

/// With no `devices`: peers of the same user on this machine, and no network port. With `devices`:
/// whichever UCX finds best for each peer, of shared memory, RDMA and TCP.
pub const KVLIFT_TRANSPORT_AUTOMATIC: i32 = 0;
/// TCP on `devices`, or else on loopback, where every user of the machine can connect.
pub const KVLIFT_TRANSPORT_TCP: i32 = 1;
/// Peers of the same user on this machine, whatever `devices` is. No network port opens.
pub const KVLIFT_TRANSPORT_SHARED_MEMORY: i32 = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Asked {
    Automatic,
    Tcp,
    SharedMemory,
}

const TRANSPORTS: Constants<Asked> = constants! {
    KVLIFT_TRANSPORT_AUTOMATIC => Asked::Automatic,
    KVLIFT_TRANSPORT_TCP => Asked::Tcp,
    KVLIFT_TRANSPORT_SHARED_MEMORY => Asked::SharedMemory,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Switches NIXL on for a context. No socket is opened before the first export or import.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvlift_nixl_options {
    pub struct_size: u32,
    /// One of `KVLIFT_TRANSPORT_*`.
    pub transport: i32,
    /// The path of `libnixl_capi.so`. Default: `$KVLIFT_NIXL_LIBRARY`, or else the loader's search.
    pub library: *const c_char,
    /// The network devices to listen and connect on, as UCX names them: "eth0" or
    /// "mlx5_0:1,mlx5_1:1". Whoever can reach them can read and write this process. Default: none.
    pub devices: *const c_char,
    /// A peer that takes longer than this over one answer is lost. Default: 30 s.
    pub timeout_ns: u64,
}
extensible!(kvlift_nixl_options, "KVLIFT_NIXL_OPTIONS_INIT");

impl kvlift_nixl_options {
    /// `pointer` is as for `read_struct`, and each string is NULL or ends in a NUL.
    pub(super) unsafe fn read(pointer: *const Self) -> Result<NixlSettings> {
        // SAFETY: the caller vouches for the struct and its strings.
        let (given, library, devices) = unsafe {
            let given = read_struct(pointer, "options.nixl")?;
            let library = (!given.library.is_null())
                .then(|| borrow_path(given.library, "nixl.library"))
                .transpose()?;
            let devices = (!given.devices.is_null())
                .then(|| borrow_text(given.devices, "nixl.devices"))
                .transpose()?;
            (given, library, devices)
        };
        let is_name = |name: &str| {
            !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c))
        };
        if let Some(devices) = devices.filter(|devices| !devices.split(',').all(is_name)) {
            bail!(
                InvalidArgument,
                "nixl.devices is {devices:?}, but must be names between commas, such as \"eth0,mlx5_0:1\""
            );
        }
        let transport = match (TRANSPORTS.parse(given.transport, "nixl.transport")?, devices) {
            (Asked::Automatic, None) => TransportChoice::Local,
            (Asked::Automatic, Some(devices)) => {
                TransportChoice::Automatic { devices: devices.into() }
            }
            (Asked::Tcp, _) => TransportChoice::Tcp { devices: devices.unwrap_or("lo").into() },
            (Asked::SharedMemory, _) => TransportChoice::LocalHostOnly,
        };
        Ok(NixlSettings {
            library: library.map(Into::into),
            transport,
            timeout: if given.timeout_ns == 0 {
                DEFAULT_TIMEOUT
            } else {
                timeout(given.timeout_ns)
            },
        })
    }
}
