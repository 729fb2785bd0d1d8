//! Shows that no two cells of a layout share a byte.
//!
//! Planes that interleave are folded onto one period of their longest stride, again and again. That
//! settles every layout whose axes nest, at a few steps a plane. Any other is checked cell by cell.

use super::{Dimensions, Plane};
use crate::error::{Result, bail};

const MOST_CELLS_TO_LIST: u64 = 1 << 20;

#[derive(Clone)]
struct Lattice {
    plane: usize,
    start: u64,
    cell: u64,
    /// (stride, count) with a count above 1, the longest stride last.
    axes: Vec<(u64, u64)>,
}

impl Lattice {
    fn end(&self) -> u64 {
        self.start
            + self.cell
            + self.axes.iter().map(|(stride, count)| stride * (count - 1)).sum::<u64>()
    }

    fn cells(&self) -> u64 {
        self.axes.iter().fold(1, |cells, (_, count)| cells.saturating_mul(*count))
    }
}

/// No plane's end overflows.
pub fn check(
    dimensions: &Dimensions,
    planes: &[Plane],
    name: impl Fn(usize) -> String,
) -> Result<()> {
    let lattice = |(index, plane): (usize, &Plane)| {
        let mut axes: Vec<_> = dimensions
            .axes(plane)
            .into_iter()
            .filter(|(count, _)| *count > 1)
            .map(|(count, stride)| (stride, count))
            .collect();
        axes.sort_unstable();
        (
            plane.allocation,
            Lattice { plane: index, start: plane.offset, cell: plane.shape.cell, axes },
        )
    };
    let mut all: Vec<_> = planes.iter().enumerate().map(lattice).collect();
    all.sort_by_key(|(allocation, _)| *allocation);
    let mut budget = MOST_CELLS_TO_LIST;
    for allocation in all.chunk_by(|a, b| a.0 == b.0) {
        for cluster in clusters(allocation.iter().map(|(_, lattice)| lattice.clone()).collect()) {
            let Err(suspects) = fold(cluster.clone()) else { continue };
            let cells = cluster.iter().map(Lattice::cells).fold(0, u64::saturating_add);
            let (found, verdict) = match budget.checked_sub(cells) {
                Some(left) => {
                    budget = left;
                    (list(&cluster), "")
                }
                None => (
                    Some(suspects),
                    ", or has strides that do not nest, which a layout this large needs",
                ),
            };
            if let Some([first, second]) = found {
                let other = if first == second { "itself".into() } else { name(first.min(second)) };
                bail!(Overlap, "{} overlaps {other}{verdict}", name(first.max(second)));
            }
        }
    }
    Ok(())
}

/// Groups the lattices whose extents touch, each group ascending.
fn clusters(mut lattices: Vec<Lattice>) -> Vec<Vec<Lattice>> {
    lattices.sort_by_key(|lattice| lattice.start);
    let (mut clusters, mut end): (Vec<Vec<Lattice>>, _) = (Vec::new(), 0);
    for lattice in lattices {
        let joins = lattice.start < end;
        end = end.max(lattice.end());
        match clusters.last_mut().filter(|_| joins) {
            Some(cluster) => cluster.push(lattice),
            None => clusters.push(vec![lattice]),
        }
    }
    clusters
}

/// The error has two planes that this could not tell apart. Each level takes an axis away from some
/// lattice, and the depth is limited so that odd strides cannot make it long.
fn fold(cluster: Vec<Lattice>) -> Result<(), [usize; 2]> {
    const DEEPEST: u32 = 32;
    let mut pending = vec![(cluster, 0)];
    while let Some((mut cluster, depth)) = pending.pop() {
        let (origin, suspects) =
            (cluster[0].start, [cluster[0].plane, cluster[cluster.len().min(2) - 1].plane]);
        let period = cluster
            .iter()
            .filter_map(|lattice| lattice.axes.last())
            .map(|(stride, _)| *stride)
            .max();
        let period = match period {
            None if cluster.len() == 1 => continue,
            Some(period @ 1..) if depth < DEEPEST => period,
            _ => return Err(suspects),
        };
        for lattice in &mut cluster {
            lattice.axes.pop_if(|(stride, _)| *stride == period);
            lattice.start = (lattice.start - origin) % period;
            if lattice.end() > period {
                return Err([suspects[0], lattice.plane]);
            }
        }
        pending.extend(clusters(cluster).into_iter().map(|cluster| (cluster, depth + 1)));
    }
    Ok(())
}

/// Two planes that do share a byte.
fn list(cluster: &[Lattice]) -> Option<[usize; 2]> {
    let cell = |lattice: &Lattice, number: u64| {
        let step = |(start, rest): (u64, u64), (stride, count): &(u64, u64)| {
            (start + rest % count * stride, rest / count)
        };
        let (start, _) = lattice.axes.iter().fold((lattice.start, number), step);
        (start, start + lattice.cell, lattice.plane)
    };
    let mut cells: Vec<_> = cluster
        .iter()
        .flat_map(|lattice| (0..lattice.cells()).map(move |number| cell(lattice, number)))
        .collect();
    cells.sort_unstable();
    cells.windows(2).find(|pair| pair[1].0 < pair[0].1).map(|pair| [pair[0].2, pair[1].2])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn folding_never_passes_planes_that_overlap() {
        let (rng, mut passed) = (&mut fastrand::Rng::with_seed(1), 0);
        for _ in 0..200_000 {
            let mut lattice = |plane| {
                let mut axes: Vec<_> = (0..rng.usize(..3))
                    .map(|_| ([0, 2, 3, 4, 6, 12, 24][rng.usize(..7)], rng.u64(2..4)))
                    .collect();
                axes.sort_unstable();
                Lattice { plane, start: rng.u64(..16), cell: rng.u64(1..3), axes }
            };
            for cluster in clusters(vec![lattice(0), lattice(1), lattice(2)]) {
                if fold(cluster.clone()).is_ok() {
                    assert_eq!(list(&cluster), None);
                    passed += usize::from(cluster.len() > 1);
                }
            }
        }
        assert!(passed > 10_000, "{passed}");
    }
}
