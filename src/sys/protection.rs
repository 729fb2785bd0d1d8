//! What the CPU may do with a range of addresses, found without touching it or calling CUDA.

use crate::error::{Result, bail};
use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::ops::Range;

#[derive(Debug, PartialEq, Eq)]
pub enum Access {
    ReadWrite,
    ReadOnly,
    /// This address cannot be read. Device memory looks like this.
    NoneAt(u64),
}

/// `None` where `/proc` is not mounted, or is forbidden.
pub fn access(range: Range<u64>) -> Result<Option<Access>> {
    let maps = match File::open("/proc/self/maps") {
        Ok(maps) => BufReader::new(maps),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            return Ok(None);
        }
        Err(error) => bail!(System, "could not check the memory in /proc/self/maps: {error}"),
    };
    // Paths in the last column need not be UTF-8.
    let lines = maps.split(b'\n').map_while(io::Result::ok);
    Ok(Some(scan(lines.map(|line| String::from_utf8_lossy(&line).into_owned()), range)))
}

fn scan(lines: impl Iterator<Item = String>, range: Range<u64>) -> Access {
    let (mut next, mut access) = (range.start, Access::ReadWrite);
    for line in lines {
        let Some((area, permissions)) = parse(&line) else { continue };
        if area.end <= next {
            continue;
        }
        if area.start > next || !permissions.starts_with('r') {
            break;
        }
        if !permissions.starts_with("rw") {
            access = Access::ReadOnly;
        }
        next = area.end;
        if next >= range.end {
            return access;
        }
    }
    Access::NoneAt(next)
}

fn parse(line: &str) -> Option<(Range<u64>, &str)> {
    let (start, rest) = line.split_once('-')?;
    let (end, permissions) = rest.split_once(' ')?;
    Some((u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?, permissions))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_the_least_access_of_its_areas() {
        let maps = ["1000-2000 rw-p 0", "2000-3000 r--p 0", "3000-4000 ---p 0", "5000-6000 rw-s 0"];
        let access = |range| scan(maps.iter().map(|line| line.to_string()), range);
        assert_eq!(access(0x1000..0x2000), Access::ReadWrite);
        assert_eq!(access(0x1fff..0x2001), Access::ReadOnly);
        assert_eq!(access(0x1000..0x3001), Access::NoneAt(0x3000));
        assert_eq!(access(0x4fff..0x5001), Access::NoneAt(0x4fff));
        assert_eq!(access(0x5000..0x6001), Access::NoneAt(0x6000));
    }
}
