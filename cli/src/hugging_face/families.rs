//! The families whose caches are known, by `model_type`.
//!
//! Each rule and default was checked against the configuration and model classes of transformers
//! 5.27, or, for a family that it lacks, those of vLLM. Add no row without such a check.

use super::config::{Config, Defaults};
use super::layer::Layer;
use super::{attention, hybrid, latent, unnamed};
use anyhow::{Context, Result};

/// Gives the cache of each layer that has one.
type Rule = fn(&Config) -> Result<Vec<Layer>>;

#[derive(Clone, Copy)]
pub struct Family {
    name: &'static str,
    pub rule: Rule,
    pub defaults: Defaults,
}

impl Family {
    pub fn is_named(&self) -> bool {
        !self.name.is_empty()
    }
}

/// An empty name stands for a file with no `model_type`.
pub fn find(name: &str) -> Result<Family> {
    let found = FAMILIES.iter().find(|family| family.name == name).copied();
    found.with_context(|| format!("model_type is {name:.60}, whose cache is not known here"))
}

const fn family(name: &'static str, rule: Rule, defaults: [u32; 5]) -> Family {
    let [layers, query_heads, kv_heads, width, head_size] = defaults;
    Family { name, rule, defaults: Defaults { layers, query_heads, kv_heads, width, head_size } }
}

/// The numbers are the defaults for layers, query heads, KV heads, `hidden_size` and `head_dim`.
#[rustfmt::skip]
const FAMILIES: &[Family] = &[
    family("",                     unnamed::layers,              [0, 0, 0, 0, 0]),
    family("afmoe",                attention::grouped,           [32, 16, 0, 2048, 128]),
    family("apertus",              attention::grouped,           [32, 32, 0, 4096, 0]),
    family("arcee",                attention::grouped,           [32, 32, 0, 2560, 0]),
    family("aria_text",            attention::grouped,           [32, 32, 0, 4096, 0]),
    family("axk1",                 latent::deepseek,             [61, 0, 0, 0, 0]),
    family("baichuan",             attention::multi_head,        [0, 0, 0, 0, 0]),
    family("bailing_moe",          attention::grouped,           [0, 0, 0, 0, 0]),
    family("bamba",                hybrid::bamba,                [32, 32, 8, 4096, 0]),
    family("bitnet",               attention::grouped,           [30, 20, 5, 2560, 0]),
    family("bloom",                attention::multi_head,        [2, 8, 0, 64, 0]),
    family("chatglm",              attention::chatglm,           [28, 32, 0, 4096, 0]),
    family("codegen",              attention::multi_head,        [28, 16, 0, 4096, 0]),
    family("cohere",               attention::grouped,           [40, 64, 0, 8192, 0]),
    family("cohere2",              attention::grouped_by_width,  [40, 64, 0, 8192, 0]),
    family("cohere2_moe",          attention::grouped,           [40, 64, 0, 8192, 128]),
    family("cwm",                  attention::grouped,           [64, 48, 8, 6144, 128]),
    family("dbrx",                 attention::dbrx,              [24, 16, 0, 2048, 0]),
    family("deepseek",             attention::grouped_by_width,  [0, 0, 0, 0, 0]),
    family("deepseek_v2",          latent::deepseek,             [32, 0, 0, 0, 0]),
    family("deepseek_v3",          latent::deepseek,             [61, 0, 0, 0, 0]),
    family("deepseek_v32",         latent::indexed,              [61, 0, 0, 0, 0]),
    family("deepseek_v4",          latent::compressed,           [0, 0, 0, 0, 0]),
    family("deepseek_v41",         latent::compressed,           [0, 0, 0, 0, 0]),
    family("dots1",                attention::grouped,           [62, 32, 32, 4608, 0]),
    family("ernie4_5",             attention::grouped,           [18, 16, 2, 1024, 128]),
    family("ernie4_5_moe",         attention::grouped,           [28, 20, 4, 2560, 0]),
    family("ernie4_5_vl_moe_text", attention::grouped,           [28, 20, 4, 2560, 0]),
    family("exaone",               attention::grouped,           [32, 32, 8, 4096, 0]),
    family("exaone4",              attention::grouped,           [32, 32, 32, 4096, 0]),
    family("exaone_moe",           attention::grouped,           [32, 32, 32, 4096, 0]),
    family("falcon",               attention::falcon,            [32, 71, 0, 4544, 0]),
    family("falcon_h1",            hybrid::falcon_h1,            [32, 32, 8, 4096, 0]),
    family("flex_olmo",            attention::grouped,           [32, 32, 0, 4096, 0]),
    family("gemma",                attention::grouped,           [28, 16, 16, 3072, 256]),
    family("gemma2",               attention::grouped,           [26, 8, 4, 2304, 256]),
    family("gemma3_text",          attention::grouped,           [26, 8, 4, 2304, 256]),
    family("gemma3n_text",         attention::gemma3n,           [35, 8, 2, 2048, 256]),
    family("gemma4_text",          attention::gemma4,            [30, 8, 4, 2304, 256]),
    family("gemma4_unified_text",  attention::gemma4,            [30, 8, 4, 2304, 256]),
    family("glm",                  attention::grouped,           [40, 32, 2, 4096, 128]),
    family("glm4",                 attention::grouped,           [40, 32, 2, 4096, 128]),
    family("glm4_moe",             attention::grouped,           [46, 96, 8, 4096, 0]),
    family("glm4_moe_lite",        latent::deepseek,             [47, 0, 0, 0, 0]),
    family("glm4v_moe_text",       attention::grouped,           [46, 96, 8, 4096, 0]),
    family("glm4v_text",           attention::grouped_by_width,  [40, 32, 2, 4096, 0]),
    family("glm_moe_dsa",          latent::indexed,              [78, 0, 0, 0, 0]),
    family("glm_ocr_text",         attention::grouped,           [16, 16, 8, 1024, 0]),
    family("gpt2",                 attention::multi_head,        [12, 12, 0, 768, 0]),
    family("gpt_bigcode",          attention::gpt_bigcode,       [12, 12, 0, 768, 0]),
    family("gpt_neo",              attention::multi_head,        [24, 16, 0, 2048, 0]),
    family("gpt_neox",             attention::multi_head,        [44, 64, 0, 6144, 0]),
    family("gpt_oss",              attention::grouped,           [36, 64, 8, 2880, 64]),
    family("gptj",                 attention::multi_head,        [28, 16, 0, 4096, 0]),
    family("granite",              attention::grouped,           [32, 32, 0, 4096, 0]),
    family("granite4_vision_text", attention::grouped,           [32, 32, 0, 4096, 0]),
    family("granite_swa",          attention::grouped,           [24, 20, 4, 2560, 0]),
    family("granitemoe",           attention::grouped,           [32, 32, 0, 4096, 0]),
    family("granitemoe_swa",       attention::grouped,           [32, 32, 0, 4096, 0]),
    family("granitemoehybrid",     hybrid::listed,               [32, 32, 0, 4096, 0]),
    family("granitemoeshared",     attention::grouped,           [32, 32, 0, 4096, 0]),
    family("helium",               attention::grouped,           [24, 20, 20, 2560, 128]),
    family("hunyuan_v1_dense",     attention::grouped,           [32, 32, 0, 4096, 0]),
    family("hunyuan_v1_moe",       attention::grouped,           [32, 32, 0, 4096, 0]),
    family("hunyuan_vl_text",      attention::grouped,           [32, 32, 0, 4096, 0]),
    family("hy_v3",                attention::grouped,           [80, 64, 8, 4096, 128]),
    family("hyperclovax",          attention::grouped,           [32, 32, 0, 4096, 0]),
    family("internlm2",            attention::grouped_by_width,  [0, 0, 0, 0, 0]),
    family("internlm3",            attention::grouped,           [48, 32, 2, 4096, 128]),
    family("jais2",                attention::grouped,           [32, 26, 0, 3328, 0]),
    family("jamba",                hybrid::jamba,                [32, 32, 8, 4096, 0]),
    family("kimi_k2",              latent::deepseek,             [61, 0, 0, 0, 0]),
    family("kimi_linear",          latent::kimi_linear,          [27, 0, 0, 0, 0]),
    family("laguna",               attention::grouped_per_layer, [40, 48, 8, 2048, 128]),
    family("lfm2",                 hybrid::lfm2,                 [32, 32, 8, 2560, 0]),
    family("lfm2_moe",             hybrid::listed,               [32, 32, 8, 2048, 0]),
    family("lfm3",                 hybrid::listed,               [24, 16, 4, 2048, 128]),
    family("llama",                attention::grouped,           [32, 32, 0, 4096, 0]),
    family("llama4_text",          attention::grouped,           [48, 40, 8, 5120, 128]),
    family("longcat_flash",        latent::longcat,              [0, 0, 0, 0, 0]),
    family("mellum",               attention::grouped,           [28, 32, 4, 2304, 128]),
    family("mimo",                 attention::grouped,           [0, 0, 0, 0, 0]),
    family("mimo_v2_flash",        attention::mimo_v2,           [48, 64, 4, 4096, 192]),
    family("minicpm",              attention::grouped_by_width,  [0, 0, 0, 0, 0]),
    family("minicpm3",             latent::minicpm3,             [62, 0, 0, 0, 0]),
    family("minimax",              hybrid::alternating,          [32, 32, 8, 4096, 0]),
    family("minimax_m1",           hybrid::minimax,              [0, 0, 0, 0, 0]),
    family("minimax_m2",           hybrid::minimax,              [62, 48, 8, 3072, 128]),
    family("minimax_m3",           attention::minimax_m3,        [60, 64, 4, 6144, 128]),
    family("minimax_m3_vl_text",   attention::minimax_m3,        [60, 64, 4, 6144, 128]),
    family("minimax_text_01",      hybrid::minimax,              [0, 0, 0, 0, 0]),
    family("ministral",            attention::grouped,           [32, 32, 8, 4096, 0]),
    family("ministral3",           attention::grouped,           [34, 32, 8, 4096, 128]),
    family("mistral",              attention::grouped,           [32, 32, 8, 4096, 0]),
    family("mistral4",             latent::mistral4,             [36, 0, 0, 0, 0]),
    family("mistral_large4_text",  latent::mistral_large4,       [72, 0, 0, 0, 0]),
    family("mixtral",              attention::grouped,           [32, 32, 8, 4096, 0]),
    family("mllama_text_model",    attention::mllama,            [40, 32, 8, 4096, 0]),
    family("molmo2_text",          attention::grouped,           [36, 32, 8, 4096, 128]),
    family("mpt",                  attention::mpt,               [24, 16, 0, 2048, 0]),
    family("nanochat",             attention::grouped,           [12, 6, 0, 768, 0]),
    family("nemotron",             attention::grouped,           [32, 48, 0, 6144, 0]),
    family("nemotron-nas",         attention::nemotron_nas,      [0, 0, 0, 0, 0]),
    family("nemotron_h",           hybrid::nemotron_h,           [0, 32, 8, 4096, 128]),
    family("olmo",                 attention::grouped,           [32, 32, 0, 4096, 0]),
    family("olmo2",                attention::grouped,           [32, 32, 0, 4096, 0]),
    family("olmo3",                attention::grouped,           [32, 32, 0, 4096, 0]),
    family("olmo_hybrid",          hybrid::olmo_hybrid,          [32, 30, 0, 3840, 0]),
    family("olmoe",                attention::grouped,           [16, 16, 0, 2048, 0]),
    family("opt",                  attention::multi_head,        [12, 12, 0, 768, 0]),
    family("paddleocr_vl_text",    attention::grouped,           [18, 16, 2, 1024, 128]),
    family("persimmon",            attention::multi_head,        [36, 64, 0, 4096, 0]),
    family("phi",                  attention::grouped,           [24, 32, 0, 2048, 0]),
    family("phi3",                 attention::grouped,           [32, 32, 0, 3072, 0]),
    family("phi3_v",               attention::grouped,           [0, 0, 0, 0, 0]),
    family("phi4_multimodal",      attention::grouped,           [32, 32, 8, 3072, 0]),
    family("phi4mm",               attention::grouped,           [0, 0, 0, 0, 0]),
    family("phimoe",               attention::grouped,           [32, 32, 8, 4096, 0]),
    family("qwen",                 attention::multi_head,        [0, 0, 0, 0, 0]),
    family("qwen2",                attention::grouped,           [32, 32, 32, 4096, 0]),
    family("qwen2_5_omni_text",    attention::grouped,           [28, 28, 4, 3584, 0]),
    family("qwen2_5_vl_text",      attention::grouped_by_width,  [80, 64, 8, 8192, 0]),
    family("qwen2_moe",            attention::grouped,           [24, 16, 16, 2048, 0]),
    family("qwen2_vl_text",        attention::grouped_by_width,  [80, 64, 8, 8192, 0]),
    family("qwen3",                attention::grouped,           [32, 32, 32, 4096, 128]),
    family("qwen3_5_moe_text",     hybrid::qwen3_next,           [40, 16, 2, 2048, 256]),
    family("qwen3_5_text",         hybrid::qwen3_next,           [32, 16, 4, 4096, 256]),
    family("qwen3_moe",            attention::grouped,           [24, 32, 4, 2048, 0]),
    family("qwen3_next",           hybrid::qwen3_next,           [48, 16, 2, 2048, 256]),
    family("qwen3_omni_moe_text",  attention::grouped,           [28, 28, 4, 2048, 0]),
    family("qwen3_vl_moe_text",    attention::grouped,           [24, 16, 16, 2048, 0]),
    family("qwen3_vl_text",        attention::grouped,           [32, 32, 32, 4096, 128]),
    family("seed_oss",             attention::grouped,           [64, 80, 8, 4096, 128]),
    family("smollm3",              attention::grouped,           [36, 16, 4, 2048, 0]),
    family("solar_open",           attention::grouped,           [48, 64, 8, 4096, 128]),
    family("stablelm",             attention::grouped_by_width,  [32, 32, 32, 2560, 0]),
    family("starcoder2",           attention::grouped,           [30, 24, 2, 3072, 0]),
    family("step3p5",              attention::grouped_per_layer, [45, 64, 8, 4096, 128]),
    family("vaultgemma",           attention::grouped,           [26, 8, 4, 2304, 256]),
    family("voxtral",              attention::grouped,           [30, 32, 8, 3072, 128]),
    family("youtu",                latent::deepseek,             [32, 0, 0, 0, 0]),
    family("zamba2",               hybrid::zamba2,               [54, 32, 0, 0, 0]),
];
