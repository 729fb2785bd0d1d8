//! Proves that no two cells of a layout share a byte.
//!
//! Only planes whose extents intersect can overlap. Such a cluster is *folded*: its offsets are
//! taken modulo its longest stride, which removes that axis. If the folded planes are disjoint, so
//! were the originals, and folding repeats until no axis is left. That settles every layout whose
//! strides nest, in a few steps for each plane. Any other is checked cell by cell.

use super::dimensions::{Axis, Dimensions};
use super::plane::Plane;
use crate::error::{Result, bail};

/// How many cells of one layout may be checked one by one.
const MAX_LISTED_CELLS: u64 = 1 << 20;
/// Keeps odd strides from making the folding long.
const MAX_FOLDS: u32 = 32;

/// The indices of two planes, which may be the same one.
type PlanePair = [usize; 2];

/// The cells of one plane, perhaps after some folds.
#[derive(Clone)]
struct Lattice {
    /// The plane's index.
    plane: usize,
    start: u64,
    cell_bytes: u64,
    /// Only those with a count above 1, the longest stride last.
    axes: Vec<Axis>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Cell {
    start: u64,
    end: u64,
    plane: usize,
}

impl Lattice {
    fn new(dimensions: &Dimensions, index: usize, plane: &Plane) -> Self {
        let mut axes = dimensions.axes(plane).to_vec();
        axes.retain(|axis| axis.count > 1);
        axes.sort_unstable();
        Self { plane: index, start: plane.offset, cell_bytes: plane.shape.cell, axes }
    }

    fn end(&self) -> u64 {
        self.start + self.cell_bytes + self.axes.iter().map(Axis::span).sum::<u64>()
    }

    fn cell_count(&self) -> u64 {
        self.axes.iter().map(|axis| axis.count).fold(1, u64::saturating_mul)
    }

    fn cell(&self, number: u64) -> Cell {
        let mut start = self.start;
        let mut rest = number;
        for axis in &self.axes {
            start += rest % axis.count * axis.stride;
            rest /= axis.count;
        }
        Cell { start, end: start + self.cell_bytes, plane: self.plane }
    }
}

/// The caller has checked that no plane's end overflows.
pub fn check(dimensions: &Dimensions, planes: &[Plane]) -> Result<()> {
    let mut indices: Vec<usize> =
        (0..planes.len()).filter(|index| planes[*index].is_present()).collect();
    indices.sort_by_key(|index| planes[*index].allocation);
    let mut budget = MAX_LISTED_CELLS;
    for in_allocation in indices.chunk_by(|a, b| planes[*a].allocation == planes[*b].allocation) {
        let lattices =
            in_allocation.iter().map(|index| Lattice::new(dimensions, *index, &planes[*index]));
        for cluster in clusters(lattices.collect()) {
            let Err(suspects) = fold(cluster.clone()) else { continue };
            let cells = cluster.iter().map(Lattice::cell_count).fold(0, u64::saturating_add);
            if cells > budget {
                bail!(
                    Overlap,
                    "{}, or has strides that do not nest, which a layout this large needs",
                    describe_overlap(dimensions, suspects)
                );
            }
            budget -= cells;
            if let Some(pair) = find_overlap(&cluster) {
                bail!(Overlap, "{}", describe_overlap(dimensions, pair));
            }
        }
    }
    Ok(())
}

fn describe_overlap(dimensions: &Dimensions, [first, second]: PlanePair) -> String {
    let later = dimensions.plane_name(first.max(second));
    if first == second {
        return format!("{later} overlaps itself");
    }
    format!("{later} overlaps {}", dimensions.plane_name(first.min(second)))
}

/// Groups the lattices whose extents intersect. Each group is sorted by start.
fn clusters(mut lattices: Vec<Lattice>) -> Vec<Vec<Lattice>> {
    lattices.sort_by_key(|lattice| lattice.start);
    let mut clusters: Vec<Vec<Lattice>> = Vec::new();
    let mut end = 0;
    for lattice in lattices {
        let joins = lattice.start < end;
        end = end.max(lattice.end());
        match clusters.last_mut() {
            Some(cluster) if joins => cluster.push(lattice),
            _ => clusters.push(vec![lattice]),
        }
    }
    clusters
}

/// Succeeds if the cluster is disjoint. The error has two planes that folding could not tell apart,
/// which need not overlap.
fn fold(cluster: Vec<Lattice>) -> Result<(), PlanePair> {
    struct Pending {
        cluster: Vec<Lattice>,
        folds: u32,
    }
    let mut pending = vec![Pending { cluster, folds: 0 }];
    while let Some(Pending { mut cluster, folds }) = pending.pop() {
        let origin = cluster[0].start;
        let first = cluster[0].plane;
        let second = cluster.get(1).unwrap_or(&cluster[0]).plane;
        let longest_axis = cluster.iter().filter_map(|lattice| lattice.axes.last()).max();
        let period = match longest_axis {
            None if cluster.len() == 1 => continue,
            Some(axis) if axis.stride > 0 && folds < MAX_FOLDS => axis.stride,
            _ => return Err([first, second]),
        };
        for lattice in &mut cluster {
            lattice.axes.pop_if(|axis| axis.stride == period);
            lattice.start = (lattice.start - origin) % period;
            if lattice.end() > period {
                return Err([first, lattice.plane]);
            }
        }
        for cluster in clusters(cluster) {
            pending.push(Pending { cluster, folds: folds + 1 });
        }
    }
    Ok(())
}

/// Lists every cell, and returns two planes that do share a byte, if any do.
fn find_overlap(cluster: &[Lattice]) -> Option<PlanePair> {
    let mut cells = Vec::new();
    for lattice in cluster {
        cells.extend((0..lattice.cell_count()).map(|number| lattice.cell(number)));
    }
    cells.sort_unstable();
    let pair = cells.windows(2).find(|pair| pair[1].start < pair[0].end)?;
    Some([pair[0].plane, pair[1].plane])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_never_passes_planes_that_overlap() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut passed = 0;
        for _ in 0..200_000 {
            let mut lattice = |plane| {
                let mut axes: Vec<_> = (0..rng.usize(..3))
                    .map(|_| Axis {
                        stride: [0, 2, 3, 4, 6, 12, 24][rng.usize(..7)],
                        count: rng.u64(2..4),
                    })
                    .collect();
                axes.sort_unstable();
                Lattice { plane, start: rng.u64(..16), cell_bytes: rng.u64(1..3), axes }
            };
            for cluster in clusters(vec![lattice(0), lattice(1), lattice(2)]) {
                if fold(cluster.clone()).is_ok() {
                    assert_eq!(find_overlap(&cluster), None);
                    passed += usize::from(cluster.len() > 1);
                }
            }
        }
        assert!(passed > 10_000, "{passed}");
    }
}
