//! The layouts of known runtimes, by name. In all of them the roles are K, V, K's scales and V's
//! scales, in that order, so any two with equal contents have equal digests.

use super::tensors::Axes;
use super::{Dimensions, Dtype, Layout, Plane, PlaneShape};
use crate::error::{Result, bail};
use std::ffi::CStr;

pub struct Preset {
    pub name: &'static CStr,
    /// Outermost first. Along F, roles may differ in size.
    order: &'static str,
    /// Each role's scales follow it along F. Otherwise they are a second tensor in the same order.
    scales_within: bool,
    /// The tokens in a cell of K's scales, and of V's.
    scale_tokens: [u32; 2],
}

const fn plain(name: &'static CStr, order: &'static str) -> Preset {
    Preset { name, order, scales_within: false, scale_tokens: [1, 1] }
}

/// `docs/layouts.md` lists these.
pub const PRESETS: &[Preset] = &[
    plain(c"trtllm.hnd", "BLFHTD"),
    plain(c"trtllm.nhd", "BLFTHD"),
    Preset { scale_tokens: [1, 4], ..plain(c"trtllm.interleaved_v_scales", "BLFHTD") },
    plain(c"trtllm.state", "LBFHTD"),
    plain(c"vllm.kv_first.nhd", "L|FBTHD"),
    plain(c"vllm.kv_first.hnd", "L|FBHTD"),
    plain(c"vllm.block_first.nhd", "L|BFTHD"),
    plain(c"vllm.block_first.hnd", "L|BFHTD"),
    plain(c"vllm.cross_layer.nhd", "BLFTHD"),
    plain(c"vllm.cross_layer.flash_attn_hnd", "BHLFTD"),
    plain(c"vllm.cross_layer.flashinfer_hnd", "BFHLTD"),
    plain(c"vllm.packed.lbht", "LBHTFD"),
    plain(c"vllm.packed.lbth", "LBTHFD"),
    plain(c"vllm.packed.lhbt", "LHBTFD"),
    plain(c"vllm.packed.blht", "BLHTFD"),
    plain(c"vllm.packed.blth", "BLTHFD"),
    plain(c"vllm.packed.bhlt", "BHLTFD"),
    Preset { scales_within: true, ..plain(c"vllm.page_scales", "L|BFTHD") },
    Preset { scales_within: true, scale_tokens: [4, 4], ..plain(c"vllm.fp4.nhd", "L|BFTHD") },
    Preset { scales_within: true, scale_tokens: [4, 4], ..plain(c"vllm.fp4.hnd", "L|BFHTD") },
    plain(c"sglang.gpu", "FL|BTHD"),
    plain(c"sglang.layer_first", "FLBTHD"),
    plain(c"sglang.page_first", "FBTLHD"),
    plain(c"sglang.page_first_direct", "FBLTHD"),
    plain(c"sglang.page_head", "FBHTLD"),
];

/// The field names are those of `kvlift_preset_config`. A size of 0 takes its default.
#[derive(Clone, Copy)]
pub struct Geometry {
    /// Of the roles, only K and V count here.
    pub dimensions: Dimensions,
    pub head_size: u32,
    pub value_head_size: u32,
    pub dtype: Dtype,
    pub scale_bytes: u32,
    pub block_stride: u64,
    pub alignment: u32,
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
        let (mut data, mut scales, grain) =
            (Vec::new(), Vec::new(), if bits == 4 { 16 } else { 1 });
        for (number, (name, size)) in
            (0..count).zip([("head_size", self.head_size), ("value_head_size", value_head_size)])
        {
            if size == 0 || !size.is_multiple_of(grain) {
                bail!(
                    InvalidArgument,
                    "{name} is {size}, but must be a multiple of {grain} above 0"
                );
            }
            data.push(role(number, u64::from(size) * u64::from(bits) / 8, 1, self.dtype));
            // FP4 has one FP8 scale for each 16 elements.
            let bytes =
                if self.scale_bytes == 0 && bits == 4 { size / 16 } else { self.scale_bytes };
            let tokens = preset.scale_tokens[number as usize];
            scales.extend((bytes > 0).then(|| {
                role(count + number, u64::from(bytes) * u64::from(tokens), tokens, Dtype::Unnamed)
            }));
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
        block_stride: u64,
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
                    ('L', true) => {
                        layer_step.1 = allocations;
                        continue;
                    }
                    ('F', _) => {
                        plane.offset = offset;
                        offset = offset.saturating_add(std::mem::replace(size, across));
                        continue;
                    }
                    ('B', _) if (1..*size).contains(&block_stride) => {
                        bail!(
                            InvalidArgument,
                            "block_stride is {block_stride}, but must be at least {size}, or 0"
                        );
                    }
                    ('B', _) => {
                        *size = block_stride.max(*size);
                        (&mut plane.shape.block_stride, num_blocks)
                    }
                    ('L', _) => (&mut layer_step.0, num_layers),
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
        let (axes, [mut roles, mut scales]) =
            (Axes::parse(preset.order, name)?, geometry.roles(preset)?);
        if preset.scales_within {
            roles.append(&mut scales);
            roles.sort_by_key(|role| role.number % geometry.dimensions.num_roles);
        }
        let allocations = geometry.lay_out(&axes, &mut roles, 0, geometry.block_stride)?;
        geometry.lay_out(&axes, &mut scales, allocations, 0)?;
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
