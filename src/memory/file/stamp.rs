//! The stamp that ends a pool's file: which layout its blocks have, and which generation of the file
//! they are. Users keep these files, so the format never changes; `docs/disk.md` describes it.

use crate::error::{Result, bail};
use crate::layout::{Dtype, Layout, Plane};
use std::ops::Range;

pub const STAMP_BYTES: usize = 224;
/// Every stamp ends with this.
pub const STAMP_MAGIC: &[u8; 8] = b"kvliftfp";
const CURRENT_VERSION: u64 = 1;

// Where each field lies in the stamp.
const GENERATION: Range<usize> = 0..16;
const DATA_BYTES: usize = 16;
/// The numbers that `NAMES` names, 8 bytes each.
const NUMBERS: usize = 24;
const ROLE_TYPES: Range<usize> = 104..112;
const PLACES_HASH: Range<usize> = 112..144;
const TYPES_HASH: Range<usize> = 144..176;
const CHECKSUM: Range<usize> = 176..208;
const VERSION: usize = 208;
const MAGIC: Range<usize> = 216..STAMP_BYTES;

const NAMES: [&str; 10] = [
    "num_blocks",
    "num_layers",
    "num_roles",
    "page_size",
    "num_heads",
    "the first plane's cell_bytes",
    "the first plane's block_stride",
    "the first plane's token_stride",
    "the first plane's head_stride",
    "the first plane's tokens_per_cell",
];

/// An element type is stored as its index here, which is its `KVLIFT_DTYPE_*` number.
const TYPES: [Dtype; 10] = [
    Dtype::Unnamed,
    Dtype::F32,
    Dtype::F16,
    Dtype::Bf16,
    Dtype::F8E4m3,
    Dtype::F8E5m2,
    Dtype::F8E8m0,
    Dtype::F4E2m1,
    Dtype::I8,
    Dtype::U8,
];
const UNNAMED: u8 = 0;
/// The type of a role whose layers differ in theirs.
const MIXED: u8 = 255;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stamp(pub [u8; STAMP_BYTES]);

impl Stamp {
    /// `starts` has the offset of each of the layout's allocations in the file.
    pub fn new(layout: &Layout, starts: &[u64], data_bytes: u64, generation: u128) -> Self {
        let mut places = blake3::Hasher::new();
        let mut types = blake3::Hasher::new();
        let mut role_types = [None; ROLE_TYPES.end - ROLE_TYPES.start];
        for layer in 0..layout.layers {
            for role in 0..layout.roles {
                let plane = layout.plane(layer, role);
                places.update(&(starts[plane.allocation as usize] + plane.offset).to_le_bytes());
                places.update(shape_of(plane).map(u64::to_le_bytes).as_flattened());
                let code = code_of(plane.dtype);
                types.update(&[code]);
                if plane.is_present() {
                    let shared = role_types[role as usize].get_or_insert(code);
                    if *shared != code {
                        *shared = MIXED;
                    }
                }
            }
        }
        let dimensions = [layout.blocks, layout.layers, layout.roles, layout.tokens, layout.heads];
        let numbers = dimensions.map(u64::from).into_iter().chain(shape_of(layout.plane(0, 0)));

        let mut stamp = Self([0; STAMP_BYTES]);
        stamp.0[GENERATION].copy_from_slice(&generation.to_le_bytes());
        stamp.set(DATA_BYTES, data_bytes);
        for (index, number) in numbers.enumerate() {
            stamp.set(NUMBERS + 8 * index, number);
        }
        stamp.0[ROLE_TYPES].copy_from_slice(&role_types.map(|code| code.unwrap_or(UNNAMED)));
        stamp.0[PLACES_HASH].copy_from_slice(places.finalize().as_bytes());
        stamp.0[TYPES_HASH].copy_from_slice(types.finalize().as_bytes());
        let checksum = stamp.checksum();
        stamp.0[CHECKSUM].copy_from_slice(&checksum);
        stamp.set(VERSION, CURRENT_VERSION);
        stamp.0[MAGIC].copy_from_slice(STAMP_MAGIC);
        stamp
    }

    /// Refuses a stamp that is damaged or of another version. It was found at `offset` in the file
    /// called `name`.
    pub fn validate(&self, offset: u64, name: &str) -> Result<()> {
        let version = self.get(VERSION);
        if version != CURRENT_VERSION {
            bail!(
                BadFormat,
                "{name} has a stamp of version {version}, but this kvlift reads version {CURRENT_VERSION}"
            );
        }
        if self.0[CHECKSUM] != self.checksum() || self.get(DATA_BYTES) != offset {
            bail!(BadFormat, "{name} has a damaged stamp: remove the file to start a new pool");
        }
        Ok(())
    }

    pub fn next_generation(&self) -> u128 {
        let bytes = self.0[GENERATION].try_into().expect("a generation has 16 bytes");
        u128::from_le_bytes(bytes).wrapping_add(1)
    }

    pub fn has_generation_of(&self, other: &Self) -> bool {
        self.0[GENERATION] == other.0[GENERATION]
    }

    /// Refuses `wanted`'s layout unless it reads the blocks as they were written.
    pub fn check_layout(&self, wanted: &Self, name: &str) -> Result<()> {
        let differences = self.differences(wanted);
        if !differences.is_empty() {
            bail!(ShapeMismatch, "{name} has another layout: {}", differences.join("; "));
        }
        Ok(())
    }

    fn differences(&self, wanted: &Self) -> Vec<String> {
        let mut differences = Vec::new();
        for (index, name) in NAMES.iter().enumerate() {
            let found = self.get(NUMBERS + 8 * index);
            let given = wanted.get(NUMBERS + 8 * index);
            if found != given {
                differences.push(format!("{name} is {found} in the file, but {given} in layout"));
            }
        }
        if differences.is_empty() && self.0[PLACES_HASH] != wanted.0[PLACES_HASH] {
            differences
                .push("its planes have other offsets, or later ones other cells or strides".into());
        }
        if self.0[TYPES_HASH] == wanted.0[TYPES_HASH] {
            return differences;
        }
        // As in a transfer, an unnamed type goes with any other.
        for (role, (&found, &given)) in
            self.0[ROLE_TYPES].iter().zip(&wanted.0[ROLE_TYPES]).enumerate()
        {
            if found != UNNAMED && given != UNNAMED && (found != given || found == MIXED) {
                let found = name_of(found);
                let given = name_of(given);
                differences.push(format!(
                    "role {role}'s dtype is {found} in the file, but {given} in layout"
                ));
            }
        }
        differences
    }

    fn checksum(&self) -> [u8; 32] {
        blake3::hash(&self.0[..CHECKSUM.start]).into()
    }

    fn get(&self, at: usize) -> u64 {
        u64::from_le_bytes(*self.0[at..].first_chunk().expect("a number lies within the stamp"))
    }

    fn set(&mut self, at: usize, number: u64) {
        self.0[at..at + 8].copy_from_slice(&number.to_le_bytes());
    }
}

fn shape_of(Plane { shape, .. }: &Plane) -> [u64; 5] {
    let tokens = shape.tokens_per_cell.into();
    [shape.cell, shape.block_stride, shape.token_stride, shape.head_stride, tokens]
}

fn code_of(dtype: Dtype) -> u8 {
    TYPES.iter().position(|known| *known == dtype).expect("every type has a code") as u8
}

fn name_of(code: u8) -> String {
    match TYPES.get(usize::from(code)) {
        Some(dtype) => dtype.to_string(),
        None if code == MIXED => "a mixture".into(),
        None => format!("number {code}"),
    }
}
