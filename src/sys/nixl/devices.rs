//! Network devices, named as UCX does: "eth0", or an RDMA adapter with or without a port, "mlx5_0:1".

use crate::error::{Result, bail};
use std::ffi::CStr;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

const INTERFACES: &str = "/sys/class/net";
const ADAPTERS: &str = "/sys/class/infiniband";
/// UCX's word for every device.
pub(super) const ALL: &str = "all";

fn names_in(folder: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort_unstable();
    names
}

/// The ports that the name stands for, each as "adapter:port". None, unless it names an adapter.
fn ports_of(adapters: &Path, name: &str) -> Vec<String> {
    let adapter = name.split_once(':').map_or(name, |(adapter, _)| adapter);
    let ports = names_in(adapters.join(adapter).join("ports"));
    let ports = ports.into_iter().map(|port| format!("{adapter}:{port}"));
    ports.filter(|port| name == adapter || port == name).collect()
}

/// Whether any of these devices, which commas separate, is an RDMA adapter.
pub fn has_rdma(devices: &str) -> bool {
    devices.split(',').any(|name| !ports_of(ADAPTERS.as_ref(), name).is_empty())
}

/// The devices, with each adapter's ports. UCX would ignore a name that this machine does not have.
pub(super) fn resolve(devices: &str) -> Result<Vec<String>> {
    let mut resolved = Vec::new();
    for name in devices.split(',') {
        let ports = ports_of(ADAPTERS.as_ref(), name);
        if !ports.is_empty() {
            resolved.extend(ports);
        } else if name == ALL || Path::new(INTERFACES).join(name).join("ifindex").exists() {
            resolved.push(name.to_owned());
        } else {
            let present = [names_in(INTERFACES), names_in(ADAPTERS)].concat().join(", ");
            bail!(Nixl, "there is no device {name:?}: this machine has {present}");
        }
    }
    Ok(resolved)
}

/// Fails if a listener is on none of the devices.
pub(super) fn check_listeners(listeners: &[SocketAddr], devices: &[String]) -> Result<()> {
    if listeners.is_empty() || devices.iter().any(|name| name == ALL) {
        return Ok(());
    }
    let asked = addresses_of(devices)?;
    if let Some(unasked) = listeners.iter().find(|listener| !asked.contains(&listener.ip())) {
        bail!(
            Nixl,
            "UCX listened at {unasked}, which the options do not ask for: unset UCX_NET_DEVICES and \
             UCX_TLS, also in any ucx.conf"
        );
    }
    Ok(())
}

fn addresses_of(devices: &[String]) -> Result<Vec<IpAddr>> {
    let mut list = std::ptr::null_mut();
    let mut addresses = Vec::new();
    // SAFETY: the list is valid until it is freed, and an address has the type that its family says.
    unsafe {
        if libc::getifaddrs(&mut list) != 0 {
            bail!(System, "could not list network devices: {}", std::io::Error::last_os_error());
        }
        for entry in std::iter::successors(list.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let name = CStr::from_ptr(entry.ifa_name).to_bytes();
            if entry.ifa_addr.is_null() || !devices.iter().any(|device| device.as_bytes() == name) {
                continue;
            }
            match i32::from((*entry.ifa_addr).sa_family) {
                libc::AF_INET => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    addresses.push(address.sin_addr.s_addr.to_ne_bytes().into());
                }
                libc::AF_INET6 => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    addresses.push(address.sin6_addr.s6_addr.into());
                }
                _ => {}
            }
        }
        libc::freeifaddrs(list);
    }
    Ok(addresses)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_adapter_without_a_port_stands_for_all_of_them() {
        let adapters = tempfile::tempdir().unwrap();
        for port in ["1", "2"] {
            fs::create_dir_all(adapters.path().join("mlx5_0/ports").join(port)).unwrap();
        }
        assert_eq!(ports_of(adapters.path(), "mlx5_0"), ["mlx5_0:1", "mlx5_0:2"]);
        assert_eq!(ports_of(adapters.path(), "mlx5_0:2"), ["mlx5_0:2"]);
        assert!(ports_of(adapters.path(), "mlx5_0:3").is_empty());
        assert!(ports_of(adapters.path(), "mlx5_1").is_empty());
    }

    #[test]
    fn a_listener_beyond_the_devices_is_refused() {
        let loopback = ["lo".to_owned()];
        let check = |at: &str, devices| check_listeners(&[at.parse().unwrap()], devices);
        assert_eq!(check("127.0.0.1:5", &loopback), Ok(()));
        for (at, devices) in [("0.0.0.0:5", &loopback[..]), ("127.0.0.1:5", &[])] {
            let message = check(at, devices).unwrap_err().to_string();
            assert!(message.contains(at) && message.contains("UCX_NET_DEVICES"));
        }
    }
}
