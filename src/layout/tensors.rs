//! Layouts from tensors as a runtime holds them: a shape, strides, and a letter for each axis.

use super::{Dimensions, Dtype, Layout, Plane, PlaneShape};
use crate::error::{Error, Result, bail};

/// Blocks, layers, roles, tokens, heads, and the elements of a cell.
const LETTERS: &str = "BLFTHD";

/// The letters of a tensor's axes. Those before a `|` are separate allocations.
pub struct Axes {
    pub letters: Vec<char>,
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

/// An axis's count, its stride in bytes, and its stride in allocations.
#[derive(Clone, Copy)]
struct Axis(u32, u64, u64);

impl Tensor<'_> {
    /// In the order of `LETTERS`.
    fn resolve(&self, name: &str) -> Result<[Axis; 6]> {
        let (element, dtype) = (self.element_bytes, self.dtype);
        if element == 0 || dtype.bits().is_some_and(|bits| bits.div_ceil(8) != element) {
            bail!(
                InvalidArgument,
                "{name}.element_bytes is {element}, but must be at least 1 and suit its dtype, {dtype}"
            );
        }
        let (mut axes, mut dense, mut allocations) = ([Axis(1, 0, 0); 6], 1u64, 1u64);
        for (index, letter) in self.axes.letters.iter().enumerate().rev() {
            let count = self.shape[index];
            let Some(count) = u32::try_from(count).ok().filter(|count| *count > 0) else {
                bail!(
                    InvalidArgument,
                    "{name}.shape[{index}] is {count}, but must be 1 to {}",
                    u32::MAX
                );
            };
            let axis = &mut axes[LETTERS.find(*letter).expect("the letters were checked")];
            if index < self.axes.separate {
                *axis = Axis(count, 0, allocations);
                allocations = allocations.saturating_mul(count.into());
                continue;
            }
            let stride = self.strides.map_or(Ok(dense), |strides| {
                strides[index].try_into().map_err(|_| {
                    Error::InvalidArgument(format!(
                        "{name}.strides[{index}] is {}, but must not be negative",
                        strides[index]
                    ))
                })
            })?;
            if *letter == 'D' && count > 1 && stride != 1 {
                bail!(
                    Unsupported,
                    "{name} has stride {stride} on axis D, but a cell's elements must be adjacent"
                );
            }
            *axis = Axis(count, stride.saturating_mul(element.into()), 0);
            dense = dense.saturating_mul(count.into());
        }
        Ok(axes)
    }
}

impl Layout {
    /// Each tensor brings the next roles. Sizes that overflow saturate, for `from_planes` to refuse.
    pub fn from_tensors(tensors: &[Tensor]) -> Result<Self> {
        let (mut agreed, mut roles, mut resolved) = (None, 0u32, Vec::new());
        for (index, tensor) in tensors.iter().enumerate() {
            let axes @ [blocks, layers, own_roles, rows, heads, _] =
                tensor.resolve(&format!("tensors[{index}]"))?;
            let counts = [
                blocks.0.into(),
                layers.0.into(),
                u64::from(rows.0) * u64::from(tensor.tokens_per_cell.max(1)),
                heads.0.into(),
            ];
            let first = *agreed.get_or_insert(counts);
            if counts != first || counts[2] > u32::MAX.into() {
                bail!(
                    ShapeMismatch,
                    "tensors[{index}] has {counts:?} blocks, layers, tokens and heads; each must be below 2^32 and as in tensors[0], {first:?}"
                );
            }
            roles = roles.saturating_add(own_roles.0);
            resolved.push((tensor, axes));
        }
        let Some([num_blocks, num_layers, page_size, num_heads]) =
            agreed.map(|counts| counts.map(|count| count as u32))
        else {
            bail!(InvalidArgument, "count is 0, but must be at least 1");
        };
        let dimensions =
            Dimensions { num_blocks, num_layers, num_roles: roles, page_size, num_heads };
        let mut planes = Vec::with_capacity(dimensions.check()?);
        for layer in 0..u64::from(num_layers) {
            for (tensor, [blocks, layers, roles, rows, heads, elements]) in &resolved {
                let (cell, tokens_per_cell) = (
                    u64::from(elements.0) * u64::from(tensor.element_bytes),
                    tensor.tokens_per_cell,
                );
                let shape = PlaneShape {
                    cell,
                    block_stride: blocks.1,
                    token_stride: rows.1,
                    head_stride: heads.1,
                    tokens_per_cell,
                };
                planes.extend((0..u64::from(roles.0)).map(|role| {
                    Plane {
                        allocation: tensor
                            .first_allocation
                            .saturating_add((layer * layers.2 + role * roles.2) as u32),
                        offset: tensor
                            .offset
                            .saturating_add(layer.saturating_mul(layers.1))
                            .saturating_add(role.saturating_mul(roles.1)),
                        shape,
                        dtype: tensor.dtype,
                    }
                }));
            }
        }
        Self::from_planes(dimensions, planes, None, 1)
    }
}
