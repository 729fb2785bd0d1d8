//! Makes a preset's layout from a model's geometry. In every preset the roles are K, V, K's scales
//! and V's scales, in that order, so any two with the same cells and contents have equal digests.

use super::definition::Layout;
use super::dimensions::Dimensions;
use super::dtype::Dtype;
use super::plane::{Plane, PlaneShape};
use super::runtimes::{PRESETS, Preset, ScaleFormat};
use super::tensors::Axes;
use crate::error::{Result, bail};

/// The field names are those of `kvlift_preset_config`. A size of 0 takes its default.
#[derive(Clone, Copy)]
pub struct Geometry {
    /// `num_roles` counts K and V, and not their scales.
    pub dimensions: Dimensions,
    pub head_size: u32,
    pub value_head_size: u32,
    pub dtype: Dtype,
    pub scale_bytes: u32,
    pub scale_dtype: Dtype,
    pub padding: Padding,
    pub alignment: u32,
}

/// Strides in bytes that leave a gap after each block or layer. 0 leaves none.
#[derive(Clone, Copy, Default)]
pub struct Padding {
    pub block_stride: u64,
    pub layer_stride: u64,
}

/// The scales of one token and head.
#[derive(Clone, Copy)]
struct Scales {
    bytes: u32,
    dtype: Dtype,
}

/// One role of a tensor that is being laid out, from its innermost axis outwards.
#[derive(Clone, Copy)]
struct Role {
    number: u32,
    /// Its plane in the first layer.
    plane: Plane,
    /// The bytes that the axes laid out so far take.
    size: u64,
    /// From one layer to the next, in bytes and in allocations. At most one is not 0.
    layer_stride: u64,
    layer_allocations: u32,
}

impl Role {
    fn new(number: u32, cell: u64, tokens_per_cell: u32, dtype: Dtype) -> Self {
        let shape =
            PlaneShape { cell, block_stride: 0, token_stride: 0, head_stride: 0, tokens_per_cell };
        let plane = Plane { allocation: 0, offset: 0, shape, dtype };
        Self { number, plane, size: cell, layer_stride: 0, layer_allocations: 0 }
    }

    /// Adds the axis `letter` outside those that it has. F and D are not added this way.
    fn add_axis(&mut self, letter: char, dimensions: &Dimensions, padding: Padding) -> Result<()> {
        let shape = &mut self.plane.shape;
        match letter {
            'B' => {
                shape.block_stride = padded(self.size, "block_stride", padding.block_stride)?;
                self.size = shape.block_stride.saturating_mul(dimensions.num_blocks.into());
            }
            'L' => {
                self.layer_stride = padded(self.size, "layer_stride", padding.layer_stride)?;
                self.size = self.layer_stride.saturating_mul(dimensions.num_layers.into());
            }
            'T' => {
                let token_cells = dimensions.page_size.div_ceil(shape.tokens_per_cell);
                shape.token_stride = self.size;
                self.size = self.size.saturating_mul(token_cells.into());
            }
            'H' => {
                shape.head_stride = self.size;
                self.size = self.size.saturating_mul(dimensions.num_heads.into());
            }
            _ => {}
        }
        Ok(())
    }

    fn plane_of(&self, layer: u32) -> Plane {
        let layer_offset = self.layer_stride.saturating_mul(layer.into());
        Plane {
            allocation: self.plane.allocation + layer * self.layer_allocations,
            offset: self.plane.offset.saturating_add(layer_offset),
            ..self.plane
        }
    }
}

struct Roles {
    /// K and V, or an MLA latent.
    data: Vec<Role>,
    scales: Vec<Role>,
}

impl Geometry {
    /// The scales of `size` elements of `bits` each. `name` is the field that gave the size.
    fn scales(&self, format: ScaleFormat, bits: u32, name: &str, size: u32) -> Result<Scales> {
        let one_for_each = |elements: u32, dtype| {
            if !size.is_multiple_of(elements) {
                bail!(InvalidArgument, "{name} is {size}, but must be a multiple of {elements}");
            }
            Ok(Scales { bytes: size / elements, dtype })
        };
        let mut scales = match (format, bits) {
            (ScaleFormat::Nvfp4, 4) => one_for_each(16, Dtype::F8E4m3)?,
            (_, 4) => one_for_each(16, Dtype::Unnamed)?,
            (ScaleFormat::Mxfp8, 8) => one_for_each(32, Dtype::F8E8m0)?,
            (ScaleFormat::PerTokenHead, 8) => Scales { bytes: 4, dtype: Dtype::F32 },
            _ => Scales { bytes: 0, dtype: Dtype::Unnamed },
        };
        if self.scale_bytes != 0 && self.scale_bytes != scales.bytes {
            scales = Scales { bytes: self.scale_bytes, dtype: Dtype::Unnamed };
        }
        if let Some(width) = self.scale_dtype.bits().map(|bits| bits.div_ceil(8)) {
            if scales.bytes == 0 || !scales.bytes.is_multiple_of(width) {
                bail!(
                    InvalidArgument,
                    "scale_bytes is {}, but scale_dtype {} needs a multiple of {width} above 0",
                    scales.bytes,
                    self.scale_dtype
                );
            }
            scales.dtype = self.scale_dtype;
        }
        Ok(scales)
    }

    fn roles(&self, preset: &Preset) -> Result<Roles> {
        let Some(bits) = self.dtype.bits() else {
            bail!(
                InvalidArgument,
                "dtype is KVLIFT_DTYPE_UNNAMED, but a preset needs one that has a size"
            );
        };
        let count = self.dimensions.num_roles;
        let scale_tokens = preset.interleaving.tokens(self.dimensions.page_size);
        let mut roles = Roles { data: Vec::new(), scales: Vec::new() };
        for number in 0..count {
            let name = if number == 0 { "head_size" } else { "value_head_size" };
            let size = if number == 0 || self.value_head_size == 0 {
                self.head_size
            } else {
                self.value_head_size
            };
            if size == 0 {
                bail!(InvalidArgument, "{name} is 0, but must be at least 1");
            }
            let scales = self.scales(preset.format, bits, name, size)?;
            let cell = u64::from(size) * u64::from(bits) / 8;
            roles.data.push(Role::new(number, cell, 1, self.dtype));
            if scales.bytes > 0 {
                let tokens = scale_tokens[number as usize];
                let cell = u64::from(scales.bytes) * u64::from(tokens);
                roles.scales.push(Role::new(count + number, cell, tokens, scales.dtype));
            }
        }
        Ok(roles)
    }

    /// Gives the roles their places in the allocations from `first` on, and returns how many
    /// allocations they take. Sizes that overflow saturate, for `from_planes` to refuse.
    fn lay_out(
        &self,
        axes: &Axes,
        roles: &mut [Role],
        first: u32,
        padding: Padding,
    ) -> Result<u32> {
        for role in roles.iter_mut() {
            role.plane.allocation = first;
        }
        let mut allocations = 1;
        for (index, letter) in axes.letters.iter().enumerate().rev() {
            let separate = index < axes.separate;
            match letter {
                'F' if separate => {
                    for (place, role) in roles.iter_mut().enumerate() {
                        role.plane.allocation += place as u32 * allocations;
                    }
                    allocations *= roles.len() as u32;
                }
                'L' if separate => {
                    if padding.layer_stride != 0 {
                        bail!(
                            InvalidArgument,
                            "layer_stride is {}, but must be 0: each layer of this preset is an allocation",
                            padding.layer_stride
                        );
                    }
                    for role in roles.iter_mut() {
                        role.layer_allocations = allocations;
                    }
                    allocations *= self.dimensions.num_layers;
                }
                'F' => place_side_by_side(roles),
                _ => {
                    for role in roles.iter_mut() {
                        role.add_axis(*letter, &self.dimensions, padding)?;
                    }
                }
            }
        }
        Ok(allocations)
    }
}

/// Lays out the axis F. Every axis outside it then steps over all the roles.
fn place_side_by_side(roles: &mut [Role]) {
    let mut end = 0u64;
    for role in roles.iter_mut() {
        role.plane.offset = end;
        end = end.saturating_add(role.size);
    }
    for role in roles {
        role.size = end;
    }
}

fn find_preset(name: &str) -> Result<&'static Preset> {
    for preset in PRESETS {
        if preset.name.to_bytes() == name.as_bytes() {
            return Ok(preset);
        }
    }
    let names: Vec<_> = PRESETS.iter().map(|preset| preset.name.to_string_lossy()).collect();
    bail!(InvalidArgument, "preset is {name:?}, but must be one of {}", names.join(", "))
}

/// The stride of an axis whose steps hold `size` bytes, given the caller's field `name`.
fn padded(size: u64, name: &str, stride: u64) -> Result<u64> {
    if (1..size).contains(&stride) {
        bail!(InvalidArgument, "{name} is {stride}, but must be at least {size}, or 0");
    }
    Ok(stride.max(size))
}

impl Layout {
    pub fn from_preset(name: &str, geometry: Geometry) -> Result<Self> {
        let preset = find_preset(name)?;
        geometry.dimensions.check()?;
        let data_roles = geometry.dimensions.num_roles;
        if data_roles > 2 {
            bail!(InvalidArgument, "num_roles is {data_roles}, but must be 1 or 2");
        }
        let Roles { data: mut roles, mut scales } = geometry.roles(preset)?;
        // A runtime declares an FP4 cache as rows of bytes, with the scales counted in each row's
        // length. The scales are not in the rows, so taking that shape literally would be wrong.
        if preset.format == ScaleFormat::Nvfp4
            && geometry.dtype == Dtype::U8
            && roles.len() == 2
            && scales.is_empty()
        {
            bail!(
                InvalidArgument,
                "dtype is KVLIFT_DTYPE_U8, which leaves {name} no scales: give KVLIFT_DTYPE_F4_E2M1, and head_size in elements"
            );
        }
        if preset.scale_order.is_none() {
            // In memory, each role's scales follow it: K, K's scales, V, V's scales.
            roles.append(&mut scales);
            roles.sort_by_key(|role| role.number % data_roles);
        }
        let axes = Axes::parse(preset.order, name)?;
        let allocations = geometry.lay_out(&axes, &mut roles, 0, geometry.padding)?;
        if let Some(order) = preset.scale_order {
            let axes = Axes::parse(order, name)?;
            geometry.lay_out(&axes, &mut scales, allocations, Padding::default())?;
        }
        roles.append(&mut scales);
        roles.sort_by_key(|role| role.number);

        let mut planes = Vec::new();
        for layer in 0..geometry.dimensions.num_layers {
            planes.extend(roles.iter().map(|role| role.plane_of(layer)));
        }
        let dimensions = Dimensions { num_roles: roles.len() as u32, ..geometry.dimensions };
        Self::from_planes(dimensions, planes, None, geometry.alignment)
    }
}
