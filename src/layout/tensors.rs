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
    /// For each layer of the layout, 0 if the tensor lacks it. `None` lacks none.
    pub layer_mask: Option<&'a [u8]>,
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
            let least = if *letter == 'L' && tensor.layer_mask.is_some() { 0 } else { 1 };
            let Some(count) = u32::try_from(given).ok().filter(|count| *count >= least) else {
                bail!(
                    InvalidArgument,
                    "{name}.shape[{index}] is {given}, but must be {least} to {}",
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
        if let Some(mask) = tensor.layer_mask {
            let marked = mask.iter().filter(|mark| **mark != 0).count();
            if marked != layers.count as usize {
                bail!(
                    InvalidArgument,
                    "{name}.layer_mask marks {marked} layers, but its axis L has {}",
                    layers.count
                );
            }
        }
        Ok(Self { tensor, blocks, layers, roles, token_cells, heads, elements })
    }

    fn page_size(&self) -> u64 {
        u64::from(self.token_cells.count) * u64::from(self.tensor.tokens_per_cell.max(1))
    }

    /// The layout's layers, including those that this tensor lacks.
    fn layer_count(&self) -> u32 {
        self.tensor.layer_mask.map_or(self.layers.count, |mask| mask.len() as u32)
    }

    fn has_layer(&self, layer: u32) -> bool {
        self.tensor.layer_mask.is_none_or(|mask| mask[layer as usize] != 0)
    }

    /// What all of a layout's tensors must agree on: blocks, layers, tokens and heads.
    fn counts(&self) -> [u64; 4] {
        [
            self.blocks.count.into(),
            self.layer_count().into(),
            self.page_size(),
            self.heads.count.into(),
        ]
    }

    /// `layer` and `role` count within this tensor.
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
            num_layers: first.layer_count(),
            num_roles,
            page_size: first.page_size() as u32,
            num_heads: first.heads.count,
        };
        let mut planes = Vec::with_capacity(dimensions.check()?);
        let mut layers_taken = vec![0; resolved.len()];
        for layer in 0..dimensions.num_layers {
            for (tensor, taken) in resolved.iter().zip(&mut layers_taken) {
                let roles = 0..u64::from(tensor.roles.count);
                if tensor.has_layer(layer) {
                    planes.extend(roles.map(|role| tensor.plane(*taken, role)));
                    *taken += 1;
                } else {
                    planes.extend(roles.map(|_| Plane::ABSENT));
                }
            }
        }
        Self::from_planes(dimensions, planes, None, 1)
    }
}
