//! Layouts from tensors as a runtime holds them: a shape, strides, and a letter for each axis.

use super::definition::Layout;
use super::dimensions::Dimensions;
use super::dtype::Dtype;
use super::plane::{Plane, PlaneShape};
use crate::error::{Result, bail};

/// Blocks, layers, roles, tokens, heads, and the elements of a cell.
const LETTERS: &str = "BLFTHD";

/// The letters of a tensor's axes, outermost first.
pub struct Axes {
    pub letters: Vec<char>,
    /// How many of them came before a `|`. Each index along those is a separate allocation.
    pub separate: usize,
}

impl Axes {
    pub fn parse(text: &str, name: &str) -> Result<Self> {
        let (outer, inner) = text.split_once('|').unwrap_or(("", text));
        let letters: Vec<char> =
            outer.chars().chain(inner.chars()).take(LETTERS.len() + 1).collect();
        let is_bad = |(index, letter): (usize, &char)| {
            !LETTERS.contains(*letter) || letters[..index].contains(letter)
        };
        if letters.is_empty()
            || letters.iter().enumerate().any(is_bad)
            || outer.chars().any(|letter| !"LF".contains(letter))
        {
            bail!(
                InvalidArgument,
                "{name}.axes is {text:?}, but must have letters of {LETTERS}, each at most once, and only L and F before a |"
            );
        }
        Ok(Self { letters, separate: outer.len() })
    }
}

pub struct Tensor<'a> {
    pub axes: Axes,
    /// One for each letter. The strides are in elements, and `None` is dense.
    pub shape: &'a [i64],
    pub strides: Option<&'a [i64]>,
    pub element_bytes: u32,
    pub dtype: Dtype,
    pub tokens_per_cell: u32,
    pub first_allocation: u32,
    pub offset: u64,
}

#[derive(Clone, Copy)]
struct TensorAxis {
    count: u32,
    /// From one index to the next, in bytes and in allocations. At most one is not 0.
    stride: u64,
    allocations: u64,
}

/// A checked tensor, with all six axes. One that it lacks has a count of 1.
struct Resolved<'a> {
    tensor: &'a Tensor<'a>,
    blocks: TensorAxis,
    layers: TensorAxis,
    roles: TensorAxis,
    token_cells: TensorAxis,
    heads: TensorAxis,
    elements: TensorAxis,
}

impl<'a> Resolved<'a> {
    fn new(tensor: &'a Tensor<'a>, name: &str) -> Result<Self> {
        let Tensor { element_bytes, dtype, .. } = *tensor;
        if element_bytes == 0 || dtype.bits().is_some_and(|bits| bits.div_ceil(8) != element_bytes)
        {
            bail!(
                InvalidArgument,
                "{name}.element_bytes is {element_bytes}, but must be at least 1 and suit its dtype, {dtype}"
            );
        }
        let mut axes = [TensorAxis { count: 1, stride: 0, allocations: 0 }; LETTERS.len()];
        let mut dense_stride = 1u64;
        let mut allocations = 1u64;
        for (index, letter) in tensor.axes.letters.iter().enumerate().rev() {
            let given = tensor.shape[index];
            let Ok(count @ 1..) = u32::try_from(given) else {
                bail!(
                    InvalidArgument,
                    "{name}.shape[{index}] is {given}, but must be 1 to {}",
                    u32::MAX
                );
            };
            let axis = &mut axes[LETTERS.find(*letter).expect("the letters were checked")];
            axis.count = count;
            if index < tensor.axes.separate {
                axis.allocations = allocations;
                allocations = allocations.saturating_mul(count.into());
                continue;
            }
            let stride = match tensor.strides {
                None => dense_stride,
                Some(strides) if strides[index] >= 0 => strides[index] as u64,
                Some(strides) => bail!(
                    InvalidArgument,
                    "{name}.strides[{index}] is {}, but must not be negative",
                    strides[index]
                ),
            };
            if *letter == 'D' && count > 1 && stride != 1 {
                bail!(
                    Unsupported,
                    "{name} has stride {stride} on axis D, but a cell's elements must be adjacent"
                );
            }
            axis.stride = stride.saturating_mul(element_bytes.into());
            dense_stride = dense_stride.saturating_mul(count.into());
        }
        let [blocks, layers, roles, token_cells, heads, elements] = axes;
        Ok(Self { tensor, blocks, layers, roles, token_cells, heads, elements })
    }

    fn page_size(&self) -> u64 {
        u64::from(self.token_cells.count) * u64::from(self.tensor.tokens_per_cell.max(1))
    }

    /// What all of a layout's tensors must agree on: blocks, layers, tokens and heads.
    fn counts(&self) -> [u64; 4] {
        [
            self.blocks.count.into(),
            self.layers.count.into(),
            self.page_size(),
            self.heads.count.into(),
        ]
    }

    /// `role` counts within this tensor.
    fn plane(&self, layer: u64, role: u64) -> Plane {
        let tensor = self.tensor;
        let allocation = layer * self.layers.allocations + role * self.roles.allocations;
        let layer_offset = layer.saturating_mul(self.layers.stride);
        let role_offset = role.saturating_mul(self.roles.stride);
        Plane {
            allocation: tensor.first_allocation.saturating_add(allocation as u32),
            offset: tensor.offset.saturating_add(layer_offset).saturating_add(role_offset),
            shape: PlaneShape {
                cell: u64::from(self.elements.count) * u64::from(tensor.element_bytes),
                block_stride: self.blocks.stride,
                token_stride: self.token_cells.stride,
                head_stride: self.heads.stride,
                tokens_per_cell: tensor.tokens_per_cell,
            },
            dtype: tensor.dtype,
        }
    }
}

impl Layout {
    /// Each tensor adds its roles after those of the tensors before it. Sizes that overflow
    /// saturate, for `from_planes` to refuse.
    pub fn from_tensors(tensors: &[Tensor]) -> Result<Self> {
        let mut resolved: Vec<Resolved> = Vec::new();
        let mut num_roles = 0u32;
        for (index, tensor) in tensors.iter().enumerate() {
            let tensor = Resolved::new(tensor, &format!("tensors[{index}]"))?;
            let counts = tensor.counts();
            let first = resolved.first().unwrap_or(&tensor).counts();
            if counts != first || tensor.page_size() > u32::MAX.into() {
                bail!(
                    ShapeMismatch,
                    "tensors[{index}] has {counts:?} blocks, layers, tokens and heads; each must be below 2^32 and as in tensors[0], {first:?}"
                );
            }
            num_roles = num_roles.saturating_add(tensor.roles.count);
            resolved.push(tensor);
        }
        let Some(first) = resolved.first() else {
            bail!(InvalidArgument, "count is 0, but must be at least 1");
        };
        let dimensions = Dimensions {
            num_blocks: first.blocks.count,
            num_layers: first.layers.count,
            num_roles,
            page_size: first.page_size() as u32,
            num_heads: first.heads.count,
        };
        let mut planes = Vec::with_capacity(dimensions.check()?);
        for layer in 0..dimensions.num_layers {
            for tensor in &resolved {
                for role in 0..tensor.roles.count {
                    planes.push(tensor.plane(layer.into(), role.into()));
                }
            }
        }
        Self::from_planes(dimensions, planes, None, 1)
    }
}
