use super::arguments::{Constants, borrow_path, borrow_text, constants, extensible, read_struct};
use super::request::timeout;
use crate::error::{Result, bail};
use crate::transfer::{NixlSettings, Transport};
use std::ffi::c_char;
use std::time::Duration;

/// Whichever UCX finds best for each peer: shared memory, RDMA or TCP.
pub const KVLIFT_TRANSPORT_AUTOMATIC: i32 = 0;
pub const KVLIFT_TRANSPORT_TCP: i32 = 1;
/// Peers on this machine only. Nothing listens on the network.
pub const KVLIFT_TRANSPORT_SHARED_MEMORY: i32 = 2;

const TRANSPORTS: Constants<Transport> = constants! {
    KVLIFT_TRANSPORT_AUTOMATIC => Transport::Automatic,
    KVLIFT_TRANSPORT_TCP => Transport::Tcp,
    KVLIFT_TRANSPORT_SHARED_MEMORY => Transport::SharedMemory,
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
    /// "mlx5_0:1,mlx5_1:1". Whoever can reach them can read and write this process. Default: "lo".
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
            (
                given,
                library,
                if given.devices.is_null() {
                    "lo"
                } else {
                    borrow_text(given.devices, "nixl.devices")?
                },
            )
        };
        let is_name = |name: &str| {
            !name.is_empty()
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:".contains(c))
        };
        if !devices.split(',').all(is_name) {
            bail!(
                InvalidArgument,
                "nixl.devices is {devices:?}, but must be names between commas, such as \"eth0,mlx5_0:1\""
            );
        }
        Ok(NixlSettings {
            library: library.map(Into::into),
            transport: TRANSPORTS.parse(given.transport, "nixl.transport")?,
            devices: devices.into(),
            timeout: if given.timeout_ns == 0 {
                DEFAULT_TIMEOUT
            } else {
                timeout(given.timeout_ns)
            },
        })
    }
}
