//! Finds and loads NIXL. nixl-sys aborts the process if the library or a symbol is missing, so both
//! are checked here first.

use crate::error::{Error, Result};
use parking_lot::Mutex;
use std::ffi::{CStr, CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const SONAME: &CStr = c"libnixl_capi.so";
const VARIABLE: &str = "KVLIFT_NIXL_LIBRARY";
const HOW_TO_GET_IT: &str = "get it with `pip install --no-deps nixl-cu13` (1.5 or later), and give \
    the path of its .nixl_cu13.mesonpy.libs/libnixl_capi.so in nixl.library or KVLIFT_NIXL_LIBRARY";

/// What nixl-sys looks up, without the prefix. NIXL reports no version, but before 1.5 it lacks some.
const SYMBOLS: &str = "
    agent_make_connection check_remote_md create_agent create_backend create_configured_agent
    create_notif_map create_opt_args create_params create_query_resp_list create_reg_dlist
    create_remote_dlist create_xfer_dlist create_xfer_req deregister_mem destroy_agent
    destroy_backend destroy_mem_list destroy_notif_map destroy_opt_args destroy_params
    destroy_query_resp_list destroy_reg_dlist destroy_remote_dlist destroy_string_list
    destroy_xfer_dlist destroy_xfer_req estimate_xfer_cost fetch_remote_md gen_notif
    get_available_plugins get_backend_params get_local_md get_local_partial_md get_notifs
    get_plugin_params get_xfer_status get_xfer_telemetry invalidate_local_md
    invalidate_remote_md load_remote_md make_xfer_req mem_list_get mem_list_is_empty
    mem_list_size mem_type_to_string notif_map_clear notif_map_get_agent_at notif_map_get_notif
    notif_map_get_notifs_size notif_map_size opt_args_add_backend opt_args_get_custom_param
    opt_args_get_has_notif opt_args_get_notif_msg opt_args_get_skip_desc_merge
    opt_args_set_custom_param opt_args_set_has_notif opt_args_set_ip_addr opt_args_set_notif_msg
    opt_args_set_port opt_args_set_skip_desc_merge params_add params_create_iterator
    params_destroy_iterator params_is_empty params_iterator_next post_xfer_req
    prep_mem_view_local prep_mem_view_remote prep_xfer_dlist query_mem
    query_resp_list_get_params query_resp_list_has_value query_resp_list_size query_xfer_backend
    reg_dlist_add_desc reg_dlist_clear reg_dlist_desc_count reg_dlist_get_type
    reg_dlist_is_empty reg_dlist_print reg_dlist_rem_desc reg_dlist_resize reg_dlist_trim
    register_mem release_mem_view release_xfer_dlist_handle release_xfer_req
    remote_dlist_add_desc send_local_md send_local_partial_md string_list_get string_list_size
    xfer_dlist_add_desc xfer_dlist_clear xfer_dlist_desc_count xfer_dlist_get_type
    xfer_dlist_is_empty xfer_dlist_len xfer_dlist_print xfer_dlist_rem_desc xfer_dlist_resize
    xfer_dlist_trim";

/// Proof that NIXL is loaded, which it stays.
#[derive(Clone, Copy)]
pub struct Library(());

impl Library {
    /// Tries `path`, or else the variable's, or else the loader's search. A process has one NIXL, so
    /// if another is loaded already, that is used.
    pub fn load(path: Option<&Path>) -> Result<Self> {
        static LOADING: Mutex<()> = Mutex::new(());
        let _loading = LOADING.lock();
        let variable = || std::env::var_os(VARIABLE).filter(|path| !path.is_empty());
        let path = path.map(Path::to_owned).or_else(|| variable().map(PathBuf::from));
        let unavailable = |reason| Error::NixlUnavailable(format!("{reason}; {HOW_TO_GET_IT}"));
        let name = match path {
            Some(path) => {
                let whole = path
                    .canonicalize()
                    .map_err(|error| unavailable(format!("{}: {error}", path.display())))?;
                CString::new(whole.as_os_str().as_bytes()).unwrap_or_default()
            }
            None => SONAME.into(),
        };
        // The wheel has its own libnl, and its EFA module loads the system's too. Unless the
        // system's is bound first, the two are mixed and the process crashes at exit.
        let _ = open(c"libefa.so.1", 0);
        if open(SONAME, libc::RTLD_NOLOAD).is_err() {
            let handle = open(&name, 0).map_err(unavailable)?;
            if let Err(reason) = check(handle, &name) {
                // SAFETY: the handle is ours, and nothing of that library has been called.
                unsafe { libc::dlclose(handle) };
                return Err(unavailable(reason));
            }
        }
        // This is the one that nixl-sys will get.
        let handle = open(SONAME, libc::RTLD_NOLOAD).map_err(unavailable)?;
        check(handle, SONAME).map_err(unavailable)?;
        if nixl_sys::is_stub() {
            return Err(unavailable("nixl-sys did not find it".into()));
        }
        Ok(Self(()))
    }
}

pub(super) fn open(name: &CStr, flags: i32) -> Result<*mut c_void, String> {
    // SAFETY: the name ends in a NUL, and the loader's message is copied before its next call.
    unsafe {
        let handle = libc::dlopen(name.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL | flags);
        let reason = libc::dlerror();
        if !handle.is_null() {
            Ok(handle)
        } else if reason.is_null() {
            Err(format!("no library named {name:?} is loaded"))
        } else {
            Err(CStr::from_ptr(reason).to_string_lossy().into_owned())
        }
    }
}

fn check(handle: *mut c_void, name: &CStr) -> Result<(), String> {
    for symbol in SYMBOLS.split_whitespace() {
        let symbol = CString::new(format!("nixl_capi_{symbol}")).unwrap_or_default();
        // SAFETY: the handle is open, and the name ends in a NUL.
        if unsafe { libc::dlsym(handle, symbol.as_ptr()) }.is_null() {
            return Err(format!("{name:?} lacks {symbol:?}, so it is too old or is not NIXL"));
        }
    }
    Ok(())
}
