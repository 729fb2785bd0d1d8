//! The memory of both processes. A cell may be touched only under a lease that has not been released.

use crate::peer::wire::{LentRegion, Region, Space};

/// What a cell holds if it has no chunk.
pub const GARBAGE: u64 = 0;

/// A copy of this is like a raw pointer: it does not keep the cell.
#[derive(Clone, Copy)]
pub struct Lease {
    pub cell: usize,
    generation: u64,
}

#[derive(Default)]
struct Cell {
    value: u64,
    /// Counts the releases.
    generation: u64,
    is_slot: bool,
}

#[derive(Default)]
pub struct Memory {
    cells: Vec<Cell>,
    /// The last is reused first, so that a late write would hit another chunk.
    free_slots: Vec<usize>,
    pub leases: usize,
}

impl Memory {
    pub fn add_block(&mut self, value: u64) -> usize {
        self.cells.push(Cell { value, ..Cell::default() });
        self.cells.len() - 1
    }

    pub fn lease(&mut self, cell: usize) -> Lease {
        self.leases += 1;
        Lease { cell, generation: self.cells[cell].generation }
    }

    pub fn lease_slot(&mut self) -> Lease {
        let cell = self.free_slots.pop().unwrap_or_else(|| self.add_block(GARBAGE));
        self.cells[cell].is_slot = true;
        self.lease(cell)
    }

    pub fn release(&mut self, lease: Lease) {
        self.leases -= 1;
        let cell = self.leased(lease);
        cell.generation += 1;
        if cell.is_slot {
            cell.value = GARBAGE;
            self.free_slots.push(lease.cell);
        }
    }

    fn leased(&mut self, lease: Lease) -> &mut Cell {
        let cell = &mut self.cells[lease.cell];
        assert_eq!(cell.generation, lease.generation, "memory was used after its release");
        cell
    }

    pub fn copy(&mut self, from: Lease, to: Lease) {
        let value = self.leased(from).value;
        self.leased(to).value = value;
    }

    /// As the pool's user, who needs no lease.
    pub fn block(&mut self, cell: usize) -> &mut u64 {
        &mut self.cells[cell].value
    }
}

impl Lease {
    pub fn lend(self) -> Vec<LentRegion> {
        let start = self.cell as u64;
        let region = Region { space: Space::Host(self.generation), range: start..start + 1 };
        vec![LentRegion { region, description: None }]
    }

    pub fn from_lent(lent: &[LentRegion]) -> Self {
        let Region { space: Space::Host(generation), range } = &lent[0].region else {
            panic!("only host memory is lent");
        };
        Self { cell: range.start as usize, generation: *generation }
    }
}
