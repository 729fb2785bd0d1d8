//! The table of presets: how each known runtime orders its cache, and where it keeps scales.

use std::ffi::CStr;

pub struct Preset {
    pub name: &'static CStr,
    /// The letters of its axes, outermost first. Along F, roles may differ in size.
    pub(super) order: &'static str,
    /// The order of the scales' own tensor. With `None`, each role's scales follow it along F.
    pub(super) scale_order: Option<&'static str>,
    pub(super) format: ScaleFormat,
    pub(super) interleaving: Interleaving,
}

/// The scales that a preset has by default, if its elements are of the format's width.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ScaleFormat {
    /// The runtime has several formats in this order, or none.
    Any,
    /// 4-bit elements, with an E4M3 scale for each 16.
    Nvfp4,
    /// 8-bit elements, with an E8M0 scale for each 32.
    Mxfp8,
    /// 8-bit elements, with an F32 scale for each token and head.
    PerTokenHead,
}

/// Which scales mix the bytes of several tokens.
#[derive(Clone, Copy)]
pub(super) enum Interleaving {
    None,
    /// V's, in groups of 4 tokens, as TensorRT-LLM's attention kernels read them on SM100.
    Values,
    /// K's and V's across a page of 128 tokens, as FlashAttention 4 reads them. Pages of other
    /// sizes are plain.
    PageOf128,
}

impl Interleaving {
    /// The tokens in a cell of K's scales, and of V's.
    pub(super) fn tokens(self, page_size: u32) -> [u32; 2] {
        match self {
            Self::Values => [1, 4],
            Self::PageOf128 if page_size == 128 => [128, 128],
            Self::PageOf128 | Self::None => [1, 1],
        }
    }
}

/// Any scales are a second tensor in the same order.
const fn plain(name: &'static CStr, order: &'static str) -> Preset {
    Preset {
        name,
        order,
        scale_order: Some(order),
        format: ScaleFormat::Any,
        interleaving: Interleaving::None,
    }
}

const fn vllm_row_scales(name: &'static CStr, order: &'static str) -> Preset {
    Preset { scale_order: None, format: ScaleFormat::PerTokenHead, ..plain(name, order) }
}

const fn vllm_fp4(name: &'static CStr, order: &'static str) -> Preset {
    Preset { scale_order: None, format: ScaleFormat::Nvfp4, ..plain(name, order) }
}

/// `docs/layouts.md` lists these.
pub const PRESETS: &[Preset] = &[
    plain(c"trtllm.hnd", "BLFHTD"),
    plain(c"trtllm.nhd", "BLFTHD"),
    Preset {
        interleaving: Interleaving::Values,
        ..plain(c"trtllm.interleaved_v_scales", "BLFHTD")
    },
    plain(c"trtllm.state", "LBFHTD"),
    plain(c"vllm.kv_first.nhd", "L|FBTHD"),
    plain(c"vllm.kv_first.hnd", "L|FBHTD"),
    plain(c"vllm.block_first.nhd", "L|BFTHD"),
    plain(c"vllm.block_first.hnd", "L|BFHTD"),
    plain(c"vllm.cross_layer.nhd", "BLFTHD"),
    plain(c"vllm.cross_layer.flash_attn_hnd", "BHLFTD"),
    plain(c"vllm.cross_layer.flashinfer_hnd", "BFHLTD"),
    plain(c"vllm.packed.nhd", "L|BTHFD"),
    plain(c"vllm.packed.hnd", "L|BHTFD"),
    plain(c"vllm.packed.lbht", "LBHTFD"),
    plain(c"vllm.packed.lbth", "LBTHFD"),
    plain(c"vllm.packed.lhbt", "LHBTFD"),
    plain(c"vllm.packed.blht", "BLHTFD"),
    plain(c"vllm.packed.blth", "BLTHFD"),
    plain(c"vllm.packed.bhlt", "BHLTFD"),
    vllm_row_scales(c"vllm.row_scales.nhd", "L|BTHFD"),
    vllm_row_scales(c"vllm.row_scales.hnd", "L|BHTFD"),
    vllm_row_scales(c"vllm.row_scales.lbht", "LBHTFD"),
    vllm_row_scales(c"vllm.row_scales.lbth", "LBTHFD"),
    vllm_row_scales(c"vllm.row_scales.lhbt", "LHBTFD"),
    vllm_row_scales(c"vllm.row_scales.blht", "BLHTFD"),
    vllm_row_scales(c"vllm.row_scales.blth", "BLTHFD"),
    vllm_row_scales(c"vllm.row_scales.bhlt", "BHLTFD"),
    Preset { scale_order: None, ..plain(c"vllm.page_scales", "L|BFTHD") },
    vllm_fp4(c"vllm.fp4.nhd", "L|BFTHD"),
    Preset { interleaving: Interleaving::Values, ..vllm_fp4(c"vllm.fp4.hnd", "L|BFHTD") },
    vllm_fp4(c"vllm.fp4.plain_hnd", "L|BFHTD"),
    plain(c"sglang.gpu", "FL|BTHD"),
    plain(c"sglang.gpu.hnd", "FL|BHTD"),
    Preset {
        scale_order: Some("FL|BHTD"),
        format: ScaleFormat::Nvfp4,
        interleaving: Interleaving::Values,
        ..plain(c"sglang.gpu.interleaved_v_scales", "FL|BTHD")
    },
    Preset {
        format: ScaleFormat::Mxfp8,
        interleaving: Interleaving::PageOf128,
        ..plain(c"sglang.gpu.mxfp8", "FL|BTHD")
    },
    plain(c"sglang.layer_first", "FLBTHD"),
    plain(c"sglang.page_first", "FBTLHD"),
    plain(c"sglang.page_first_direct", "FBLTHD"),
    plain(c"sglang.page_head", "FBHTLD"),
];
