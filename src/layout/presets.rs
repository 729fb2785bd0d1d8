//! Makes a preset's layout from a model's geometry. In every preset the roles are K, V, K's scales
//! and V's scales, in that order, so any two with the same cells and contents have equal digests.

use super::runtimes::{PRESETS, Preset, ScaleFormat};
use super::tensors::Axes;
use super::{Dimensions, Dtype, Layout, Plane, PlaneShape};
use crate::error::{Result, bail};

/// The field names are those of `kvlift_preset_config`. A size of 0 takes its default.
#[derive(Clone, Copy)]
pub struct Geometry {
    /// Of the roles, only K and V count here.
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
    plane: Plane,
    /// The bytes of the axes so far.
    size: u64,
    /// To the next layer, in bytes and in allocations.
    layer_step: (u64, u32),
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

    /// The data's roles, and their scales'.
    fn roles(&self, preset: &Preset) -> Result<[Vec<Role>; 2]> {
        let (Some(bits), count) = (self.dtype.bits(), self.dimensions.num_roles) else {
            bail!(
                InvalidArgument,
                "dtype is KVLIFT_DTYPE_UNNAMED, but a preset needs one that has a size"
            );
        };
        let role = |number, cell, tokens_per_cell, dtype| {
            let shape = PlaneShape {
                cell,
                block_stride: 0,
                token_stride: 0,
                head_stride: 0,
                tokens_per_cell,
            };
            Role {
                number,
                plane: Plane { allocation: 0, offset: 0, shape, dtype },
                size: cell,
                layer_step: (0, 0),
            }
        };
        let value_head_size =
            if self.value_head_size == 0 { self.head_size } else { self.value_head_size };
        let scale_tokens = preset.interleaving.tokens(self.dimensions.page_size);
        let (mut data, mut scales) = (Vec::new(), Vec::new());
        for (number, (name, size)) in
            (0..count).zip([("head_size", self.head_size), ("value_head_size", value_head_size)])
        {
            if size == 0 {
                bail!(InvalidArgument, "{name} is 0, but must be at least 1");
            }
            let Scales { bytes, dtype } = self.scales(preset.format, bits, name, size)?;
            let tokens = scale_tokens[number as usize];
            data.push(role(number, u64::from(size) * u64::from(bits) / 8, 1, self.dtype));
            if bytes > 0 {
                let cell = u64::from(bytes) * u64::from(tokens);
                scales.push(role(count + number, cell, tokens, dtype));
            }
        }
        Ok([data, scales])
    }

    /// Gives the roles their places in allocations from `first` on, and returns how many they take.
    /// Sizes that overflow saturate, for `from_planes` to refuse.
    fn lay_out(
        &self,
        axes: &Axes,
        roles: &mut [Role],
        first: u32,
        padding: Padding,
    ) -> Result<u32> {
        let (Dimensions { num_blocks, num_layers, page_size, num_heads, .. }, mut allocations) =
            (self.dimensions, 1);
        roles.iter_mut().for_each(|role| role.plane.allocation = first);
        for (index, letter) in axes.letters.iter().enumerate().rev() {
            let (across, separate, mut offset) = (
                roles.iter().map(|role| role.size).fold(0, u64::saturating_add),
                index < axes.separate,
                0u64,
            );
            for (place, Role { plane, size, layer_step, .. }) in (0..).zip(roles.iter_mut()) {
                let (stride, count) = match (letter, separate) {
                    ('F', true) => {
                        plane.allocation += place * allocations;
                        continue;
                    }
                    ('L', true) if padding.layer_stride != 0 => {
                        bail!(
                            InvalidArgument,
                            "layer_stride is {}, but must be 0: each layer of this preset is an allocation",
                            padding.layer_stride
                        );
                    }
                    ('L', true) => {
                        layer_step.1 = allocations;
                        continue;
                    }
                    ('F', _) => {
                        plane.offset = offset;
                        offset = offset.saturating_add(std::mem::replace(size, across));
                        continue;
                    }
                    ('B', _) => {
                        *size = padded(*size, "block_stride", padding.block_stride)?;
                        (&mut plane.shape.block_stride, num_blocks)
                    }
                    ('L', _) => {
                        *size = padded(*size, "layer_stride", padding.layer_stride)?;
                        (&mut layer_step.0, num_layers)
                    }
                    ('T', _) => (
                        &mut plane.shape.token_stride,
                        page_size.div_ceil(plane.shape.tokens_per_cell),
                    ),
                    ('H', _) => (&mut plane.shape.head_stride, num_heads),
                    _ => continue,
                };
                (*stride, *size) = (*size, size.saturating_mul(count.into()));
            }
            if separate {
                allocations *= if *letter == 'L' { num_layers } else { roles.len() as u32 };
            }
        }
        Ok(allocations)
    }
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
        let Some(preset) = PRESETS.iter().find(|preset| preset.name.to_bytes() == name.as_bytes())
        else {
            let names: Vec<_> =
                PRESETS.iter().map(|preset| preset.name.to_string_lossy()).collect();
            bail!(InvalidArgument, "preset is {name:?}, but must be one of {}", names.join(", "));
        };
        geometry.dimensions.check()?;
        if geometry.dimensions.num_roles > 2 {
            bail!(
                InvalidArgument,
                "num_roles is {}, but must be 1 or 2",
                geometry.dimensions.num_roles
            );
        }
        let [mut roles, mut scales] = geometry.roles(preset)?;
        // A runtime shows FP4 pages as rows of bytes that count the scales in, but those lie elsewhere.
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
            roles.append(&mut scales);
            roles.sort_by_key(|role| role.number % geometry.dimensions.num_roles);
        }
        let axes = Axes::parse(preset.order, name)?;
        let allocations = geometry.lay_out(&axes, &mut roles, 0, geometry.padding)?;
        if let Some(order) = preset.scale_order {
            let axes = Axes::parse(order, name)?;
            geometry.lay_out(&axes, &mut scales, allocations, Padding::default())?;
        }
        roles.append(&mut scales);
        roles.sort_by_key(|role| role.number);

        let plane = |layer: u32, Role { plane, layer_step, .. }: &Role| Plane {
            allocation: plane.allocation + layer * layer_step.1,
            offset: plane.offset.saturating_add(layer_step.0.saturating_mul(layer.into())),
            ..*plane
        };
        let planes = (0..geometry.dimensions.num_layers)
            .flat_map(|layer| roles.iter().map(move |role| plane(layer, role)))
            .collect();
        Self::from_planes(
            Dimensions { num_roles: roles.len() as u32, ..geometry.dimensions },
            planes,
            None,
            geometry.alignment,
        )
    }
}
