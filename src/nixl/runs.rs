//! Turns a plan's copies into NIXL's lists of runs.

use crate::error::{Error, Result};
use crate::plan::Strided;
use crate::sys::nixl::{Run, Space};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Runs in one NIXL request. This bounds the list, however many runs a plan has.
const LIST: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub space: Space,
    pub range: Range<u64>,
}

/// Gives `send` the copies' merged runs in bounded lists, each with its source as its local end, and
/// cut where a region of either side ends. Each side's regions are ascending.
pub fn for_each_list(
    copies: &[Strided],
    regions: [&[Region]; 2],
    mut send: impl FnMut(&mut [Run]) -> Result<()>,
) -> Result<()> {
    let around = |regions: &[Region], address: u64| {
        let before = &regions[..regions.partition_point(|region| region.range.start <= address)];
        let region = before.last().filter(|region| address < region.range.end);
        let outside =
            || Error::OutOfRange(format!("address {address:#x} is in no registered memory"));
        region.map(|region| (region.space, region.range.end - address)).ok_or_else(outside)
    };
    let (mut list, mut result) = (Vec::new(), Ok(()));
    let mut add = |mut from: u64, mut to: u64, mut left: u64| {
        while left > 0 {
            let (source, target) = (around(regions[0], from)?, around(regions[1], to)?);
            let size = left.min(source.1).min(target.1);
            list.push(Run { local: (source.0, from), other: (target.0, to), size });
            (from, to, left) = (from + size, to + size, left - size);
            if list.len() == LIST {
                send(&mut std::mem::take(&mut list))?;
            }
        }
        Ok(())
    };
    for copy in copies {
        copy.for_each_run(|from, to, size| {
            if result.is_ok() {
                result = add(from, to, size);
            }
        });
    }
    result.and_then(|()| if list.is_empty() { Ok(()) } else { send(&mut list) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Side;

    #[test]
    fn runs_are_cut_where_regions_end_and_refused_outside_them() {
        let side =
            |base| Side { ids: vec![0, 1], planes: vec![base], block_stride: 50, strides: [0, 0] };
        let copy = [Strided { counts: [1, 1], run: 50, src: side(100), dst: side(500) }];
        let region = |number, range| Region { space: Space::Host(number), range };
        let (src, mut sent) = ([region(1, 90..130), region(2, 130..200)], Vec::new());
        let record = |runs: &mut [Run]| {
            sent.extend(runs.iter().map(|run| (run.local, run.other.1, run.size)));
            Ok(())
        };
        for_each_list(&copy, [&src, &[region(3, 500..600)]], record).unwrap();
        assert_eq!(sent, [((Space::Host(1), 100), 500, 30), ((Space::Host(2), 130), 530, 70)]);
        assert!(for_each_list(&copy, [&src, &[region(3, 500..599)]], |_| Ok(())).is_err());
    }
}
