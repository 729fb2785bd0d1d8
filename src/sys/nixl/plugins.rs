//! Lets NIXL load only its own plug-ins. It takes another release's without complaint, and those then
//! report wrong bytes as success.

use super::objects::{self, Object};
use super::ucx;
use crate::error::{Error, Result, bail};
use parking_lot::Mutex;
use std::fs;
use std::path::{Path, PathBuf};

const VARIABLE: &str = "NIXL_PLUGIN_DIR";

/// `load` makes NIXL load the plug-in, if it has not yet.
pub fn load<T>(plugin: &str, load: impl FnOnce() -> Result<T>) -> Result<T> {
    /// The plug-ins that have passed, which stay loaded.
    static READY: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let mut ready = READY.lock();
    if ready.iter().any(|name| name == plugin) {
        return load();
    }
    let name = format!("libplugin_{plugin}.so");
    let before = objects::loaded();
    let Some(nixl) = before.iter().find(|object| object.is_named("libnixl_capi.so")) else {
        bail!(Nixl, "NIXL's library is not named libnixl_capi.so, so its plug-ins cannot be found");
    };
    let own = own_files(&nixl.path, &name);
    // Merely loading another NIXL's plug-in runs its code, and NIXL would keep it.
    if let Some(folder) = std::env::var_os(VARIABLE) {
        check(&Path::new(&folder).join(&name), &own)?;
    }
    let value = load()?;
    // NIXL's configuration file can name a folder too, and the host may have had it load one before.
    let after = objects::loaded();
    let found: Vec<&Object> = after.iter().filter(|object| object.is_named(&name)).collect();
    for object in &found {
        check(&object.path, &own)?;
    }
    if plugin == "UCX" {
        // One that was built into NIXL has no object of its own.
        ucx::prepare(&found.first().unwrap_or(&nixl).path, &before)?;
    }
    ready.push(plugin.to_owned());
    Ok(value)
}

/// Where the plug-in was installed with that library: beside it, and in a wheel a second time.
fn own_files(library: &Path, name: &str) -> Vec<PathBuf> {
    let folder = library.parent().unwrap_or(library);
    let folder_name = folder.file_name().unwrap_or_default().to_string_lossy();
    let wheel = folder_name.strip_prefix('.').and_then(|rest| rest.strip_suffix(".mesonpy.libs"));
    let in_wheel = wheel.map(|wheel| folder.with_file_name(format!("{wheel}.libs/nixl")));
    let folders = [folder.join("plugins")].into_iter().chain(in_wheel);
    folders.map(|folder| folder.join(name)).filter(|file| file.exists()).collect()
}

/// Refuses `file` unless it is one of `own`, or a copy of one. If NIXL was installed without the
/// plug-in, any file passes, since there is nothing to compare.
fn check(file: &Path, own: &[PathBuf]) -> Result<()> {
    let Some(first) = own.first() else { return Ok(()) };
    if own.iter().any(|own| own == file) {
        return Ok(());
    }
    let advice = format!("unset {VARIABLE}, or set it to the folder of {}", first.display());
    let bytes = fs::read(file).map_err(|error| {
        Error::Nixl(format!("could not read the plug-in {}: {error}; {advice}", file.display()))
    })?;
    if !own.iter().any(|own| fs::read(own).is_ok_and(|own| own == bytes)) {
        bail!(Nixl, "{} is the plug-in of another NIXL; {advice}", file.display());
    }
    Ok(())
}
