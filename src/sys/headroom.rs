//! How much more memory this process can take. `mmap` grants more than that, and the kernel then kills
//! a process when the pages are touched.

use once_cell::sync::OnceCell;
use std::fmt;
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

/// Left for the process to go on with, and for the last huge page.
const RESERVE: u64 = 4 << 20;
/// Page tables take a byte for this many.
const BYTES_PER_TABLE_BYTE: u64 = 512;
/// Version 1 shows no limit as a number above this.
const UNLIMITED: u64 = 1 << 62;

/// The tightest limit.
pub struct Headroom {
    free: u64,
    /// `None` for the machine's own memory.
    cgroup: Option<Limit>,
}

struct Limit {
    folder: PathBuf,
    bytes: u64,
}

impl fmt::Display for Headroom {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let free = self.free;
        match &self.cgroup {
            None => write!(out, "the machine has {free} bytes available"),
            Some(Limit { folder, bytes }) => {
                write!(
                    out,
                    "cgroup {} has {free} bytes left of its limit of {bytes}",
                    folder.display()
                )
            }
        }
    }
}

/// Returns the bytes that are free, if `size` more fit. A limit that cannot be read does not count.
pub fn check(size: u64) -> Result<u64, Headroom> {
    let available = number_after(&read("/proc/meminfo"), "MemAvailable:");
    let mut least = Headroom { free: available.map_or(u64::MAX, |kib| kib << 10), cgroup: None };
    if let Some((hierarchy, own)) = own_cgroup() {
        for folder in own.ancestors().take_while(|folder| folder.starts_with(&hierarchy.mount)) {
            if hierarchy.version.tighten(folder, &mut least).is_break() {
                break;
            }
        }
    }
    let needed = size.saturating_add(size / BYTES_PER_TABLE_BYTE + RESERVE);
    if needed <= least.free { Ok(least.free) } else { Err(least) }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Version {
    One,
    Two,
}

impl Version {
    fn usage_file(self) -> &'static str {
        match self {
            Self::One => "memory.usage_in_bytes",
            Self::Two => "memory.current",
        }
    }

    /// The statistics of what the kernel can drop. They leave out shared memory and locked pages.
    fn reclaimable(self) -> &'static [&'static str] {
        match self {
            Self::One => &["total_active_file", "total_inactive_file"],
            Self::Two => &["active_file", "inactive_file", "slab_reclaimable"],
        }
    }

    /// Lowers `least` to what the cgroup in `folder` has left. Breaks if no parent has a limit, since
    /// the statistics of a large hierarchy are slow to read.
    fn tighten(self, folder: &Path, least: &mut Headroom) -> ControlFlow<()> {
        let number = |name| read(folder.join(name)).trim().parse::<u64>().ok();
        let statistics = || read(folder.join("memory.stat"));
        let limit = match self {
            // This limit counts the parents that a container cannot see.
            Self::One => number_after(&statistics(), "hierarchical_memory_limit"),
            // Past `memory.high` the kernel all but stops the process. No limit reads as "max".
            Self::Two => ["memory.max", "memory.high"].into_iter().filter_map(number).min(),
        };
        if self == Self::One && limit.is_some_and(|bytes| bytes >= UNLIMITED) {
            return ControlFlow::Break(());
        }
        let Some((bytes, usage)) = limit.zip(number(self.usage_file())) else {
            return ControlFlow::Continue(());
        };
        if bytes.saturating_sub(usage) >= least.free {
            return ControlFlow::Continue(());
        }
        let statistics = statistics();
        let cache =
            self.reclaimable().iter().filter_map(|name| number_after(&statistics, name)).sum();
        let free = bytes.saturating_sub(usage.saturating_sub(cache));
        if free < least.free {
            *least = Headroom { free, cgroup: Some(Limit { folder: folder.into(), bytes }) };
        }
        ControlFlow::Continue(())
    }
}

/// A mount of the cgroups that may control memory.
struct Hierarchy {
    version: Version,
    /// The cgroup that is at the top of the mount.
    root: PathBuf,
    mount: PathBuf,
}

/// The folder of this process's memory cgroup.
fn own_cgroup() -> Option<(&'static Hierarchy, PathBuf)> {
    // The list of mounts is long in a container, and these do not move. A process may.
    static HIERARCHIES: OnceCell<Vec<Hierarchy>> = OnceCell::new();
    let list =
        || fs::read("/proc/self/mountinfo").map(|it| hierarchies(&String::from_utf8_lossy(&it)));
    locate(HIERARCHIES.get_or_try_init(list).ok()?, &read("/proc/self/cgroup"))
}

fn has_memory(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

fn hierarchies(mountinfo: &str) -> Vec<Hierarchy> {
    let parse = |line: &str| {
        let (place, system) = line.split_once(" - ")?;
        let version = match system.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup", _, options] if has_memory(options) => Version::One,
            ["cgroup2", ..] => Version::Two,
            _ => return None,
        };
        // The kernel escapes these two, and systemd's names have backslashes.
        let unescape = |path: &str| path.replace(r"\040", " ").replace(r"\134", r"\").into();
        let mut paths = place.split(' ').skip(3).map(unescape);
        Some(Hierarchy { version, root: paths.next()?, mount: paths.next()? })
    };
    mountinfo.lines().filter_map(parse).collect()
}

/// `memberships` is the text of `/proc/self/cgroup`. Version 2 controls memory only if version 1 does not.
fn locate<'a>(hierarchies: &'a [Hierarchy], memberships: &str) -> Option<(&'a Hierarchy, PathBuf)> {
    let cgroup = find_cgroup(memberships, Version::One)
        .or_else(|| find_cgroup(memberships, Version::Two))?;
    // A later mount may hide an earlier one.
    hierarchies.iter().rev().filter(|it| it.version == cgroup.version).find_map(|hierarchy| {
        let below = cgroup.path.strip_prefix(&hierarchy.root).ok()?;
        Some((hierarchy, hierarchy.mount.components().chain(below.components()).collect()))
    })
}

struct Cgroup<'a> {
    version: Version,
    path: &'a Path,
}

/// Each line of `memberships` is `id:controllers:path`. Version 2's names no controllers.
fn find_cgroup(memberships: &str, version: Version) -> Option<Cgroup<'_>> {
    for line in memberships.lines() {
        let [_, controllers, path] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
        let is_wanted = match version {
            Version::One => has_memory(controllers),
            Version::Two => controllers.is_empty(),
        };
        if is_wanted {
            return Some(Cgroup { version, path: Path::new(path) });
        }
    }
    None
}

/// Empty if the file cannot be read.
fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

/// For lines of a name and then a number.
fn number_after(text: &str, name: &str) -> Option<u64> {
    for line in text.lines() {
        let mut words = line.split_whitespace();
        if words.next() == Some(name) {
            return words.next()?.parse().ok();
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_memory_cgroup_is_found_on_a_host_and_in_a_container() {
        let mounts = hierarchies(
            "30 24 0:26 / /sys/fs/cgroup/unified rw shared:4 - cgroup2 cgroup2 rw\n\
             31 24 0:27 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu\n\
             32 24 0:28 /pods/a\\134x2db /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory",
        );
        let folder = |memberships| locate(&mounts, memberships).map(|(_, folder)| folder);
        let hybrid = "5:cpu:/x\n4:memory:/pods/a\\x2db/c\n0::/d";
        assert_eq!(folder(hybrid), Some("/sys/fs/cgroup/memory/c".into()));
        assert_eq!(folder("0::/d/e:f"), Some("/sys/fs/cgroup/unified/d/e:f".into()));
        assert_eq!(folder("4:memory:/elsewhere\n0::/"), None);
    }

    /// A machine has one version at a time, so `c_tests/misuse/memory_limit.c` may not reach this one.
    #[test]
    fn version_two_has_its_lower_limit_less_what_cannot_be_reclaimed() {
        let folder = tempfile::tempdir().unwrap();
        let free_with = |max: &str, high: &str| {
            let statistics =
                "file 500\nshmem 380\ninactive_file 100\nactive_file 20\nslab_reclaimable 3";
            let files = [("max", max), ("high", high), ("current", "900\n"), ("stat", statistics)];
            for (name, text) in files {
                fs::write(folder.path().join(format!("memory.{name}")), text).unwrap();
            }
            let mut least = Headroom { free: 5000, cgroup: None };
            assert!(Version::Two.tighten(folder.path(), &mut least).is_continue());
            least.free
        };
        assert_eq!(free_with("max\n", "max\n"), 5000);
        assert_eq!(free_with("1000\n", "max\n"), 223);
        assert_eq!(free_with("1000\n", "800\n"), 23);
        assert_eq!(free_with("700\n", "800\n"), 0);
    }
}
