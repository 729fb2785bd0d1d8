//! Turns a plan's copies into NIXL's lists of runs.

use crate::error::{Result, bail};
use crate::plan::Strided;
use crate::sys::nixl::{Run, Space};
use std::ops::Range;

/// Runs in one NIXL request. This bounds the list, however many runs a plan has.
const LIST: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Region {
    pub space: Space,
    pub range: Range<u64>,
}

/// Gives `send` the copies' merged runs in bounded lists, each with its source as its local end, and
/// cut where a region of either side ends. Each side's regions are ascending.
pub fn for_each_list(
    copies: &[Strided],
    src: &[Region],
    dst: &[Region],
    mut send: impl FnMut(&mut [Run]) -> Result<()>,
) -> Result<()> {
    let mut list = Vec::new();
    let mut add = |mut from: u64, mut to: u64, mut left: u64| {
        while left > 0 {
            let source = region_at(src, from)?;
            let target = region_at(dst, to)?;
            let size = left.min(source.range.end - from).min(target.range.end - to);
            list.push(Run { local: (source.space, from), other: (target.space, to), size });
            from += size;
            to += size;
            left -= size;
            if list.len() == LIST {
                send(&mut std::mem::take(&mut list))?;
            }
        }
        Ok(())
    };
    let mut result: Result<()> = Ok(());
    for copy in copies {
        copy.for_each_run(|from, to, size| {
            if result.is_ok() {
                result = add(from, to, size);
            }
        });
    }
    result?;
    if list.is_empty() { Ok(()) } else { send(&mut list) }
}

fn region_at(regions: &[Region], address: u64) -> Result<&Region> {
    let before = &regions[..regions.partition_point(|region| region.range.start <= address)];
    match before.last() {
        Some(region) if address < region.range.end => Ok(region),
        _ => bail!(OutOfRange, "address {address:#x} is in no registered memory"),
    }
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
        let src = [region(1, 90..130), region(2, 130..200)];
        let mut sent = Vec::new();
        let record = |runs: &mut [Run]| {
            sent.extend(runs.iter().map(|run| (run.local, run.other.1, run.size)));
            Ok(())
        };
        for_each_list(&copy, &src, &[region(3, 500..600)], record).unwrap();
        assert_eq!(sent, [((Space::Host(1), 100), 500, 30), ((Space::Host(2), 130), 530, 70)]);
        assert!(for_each_list(&copy, &src, &[region(3, 500..599)], |_| Ok(())).is_err());
    }
}
