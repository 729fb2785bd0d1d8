//! Finds a clash among pools that lay different geometries over shared bytes, run by run.

use super::clash::{Clash, EndRef};
use crate::plan::copies::for_each_range;
use crate::plan::strided::End;

pub(super) fn find(ends: &[EndRef]) -> Option<Clash> {
    let mut written = Vec::new();
    for end in ends.iter().filter(|it| it.end == End::Dst) {
        for_each_range(end.blocks.placed(), |entry, range| {
            let views = end.blocks.pool.views_over(range).filter(|view| !view.private);
            written.extend(views.map(|view| (view.positions(), end.block(entry))));
        });
    }
    written.sort_unstable_by_key(|(range, block)| (range.start, *block));
    if let Some(pair) = written.windows(2).find(|pair| pair[1].0.start < pair[0].0.end) {
        return Some(Clash { written: pair[0].1, other: pair[1].1 });
    }
    let mut clash = None;
    for end in ends.iter().filter(|it| it.end == End::Src) {
        for_each_range(end.blocks.placed(), |entry, range| {
            for read in end.blocks.pool.views_over(range).map(|view| view.positions()) {
                let next = written.partition_point(|(range, _)| range.end <= read.start);
                if let Some((range, block)) = written.get(next)
                    && range.start < read.end
                {
                    clash.get_or_insert(Clash { written: *block, other: end.block(entry) });
                }
            }
        });
    }
    clash
}
