//! Finds the language model's settings, which a multimodal model keeps inside its own.

use super::config::{Object, is_set};
use super::families::{self, Family};
use anyhow::{Context, Result, bail, ensure};

const NESTS: [&str; 4] = ["thinker_config", "text_config", "llm_config", "language_config"];

/// Wrappers whose language model always has one family's rule and defaults,
/// whatever its own `model_type` says.
#[rustfmt::skip]
const FIXED: &[(&str, &str)] = &[
    ("aria", "aria_text"),
    ("ernie4_5_vl_moe", "ernie4_5_vl_moe_text"),
    ("gemma3", "gemma3_text"),
    ("gemma3n", "gemma3n_text"),
    ("gemma4", "gemma4_text"),
    ("gemma4_unified", "gemma4_unified_text"),
    ("glm4v", "glm4v_text"),
    ("glm4v_moe", "glm4v_moe_text"),
    ("glm_ocr", "glm_ocr_text"),
    ("granite4_vision", "granite4_vision_text"),
    ("hunyuan_vl", "hunyuan_vl_text"),
    ("kimi_k3", "kimi_linear"),
    ("kimi_vl", "deepseek_v2"),
    ("llama4", "llama4_text"),
    ("minimax_m3_vl", "minimax_m3_vl_text"),
    ("mistral_large4", "mistral_large4_text"),
    ("mllama", "mllama_text_model"),
    ("molmo2", "molmo2_text"),
    ("paddleocr_vl", "paddleocr_vl_text"),
    ("qwen2_5_omni", "qwen2_5_omni_text"),
    ("qwen2_5_omni_thinker", "qwen2_5_omni_text"),
    ("qwen2_5_vl", "qwen2_5_vl_text"),
    ("qwen2_vl", "qwen2_vl_text"),
    ("qwen3_5", "qwen3_5_text"),
    ("qwen3_5_moe", "qwen3_5_moe_text"),
    ("qwen3_omni_moe", "qwen3_omni_moe_text"),
    ("qwen3_omni_moe_thinker", "qwen3_omni_moe_text"),
    ("qwen3_vl", "qwen3_vl_text"),
    ("qwen3_vl_moe", "qwen3_vl_moe_text"),
    ("step3p7", "step3p5"),
    ("voxtral", "voxtral"),
];

/// Wrappers that take any language model, each with the family of one that has no `model_type`.
#[rustfmt::skip]
const OPEN: &[(&str, &str)] = &[
    ("aya_vision", "cohere2"),
    ("cohere2_vision", "cohere2"),
    ("deepseek_vl", "llama"),
    ("exaone4_5", "exaone4"),
    ("glm46v", "glm4v_text"),
    ("granite_speech", "granite"),
    ("idefics2", "mistral"),
    ("idefics3", "llama"),
    ("internvl", "qwen2"),
    ("internvl_chat", ""),
    ("janus", "llama"),
    ("kimi_k25", "deepseek_v3"),
    ("lfm2_vl", "lfm2"),
    ("llava", "llama"),
    ("llava_next", "llama"),
    ("llava_next_video", "llama"),
    ("llava_onevision", "qwen2"),
    ("mistral3", "mistral"),
    ("nemotron_h_omni", "nemotron_h"),
    ("ovis2", "qwen2"),
    ("paligemma", "gemma"),
    ("qwen2_audio", "qwen2"),
    ("smolvlm", "llama"),
    ("video_llava", "llama"),
    ("vipllava", "llama"),
];

/// An empty string if there is none.
fn model_type(settings: &Object) -> Result<&str> {
    match settings.get("model_type").filter(|kind| !kind.is_null()) {
        Some(kind) => kind.as_str().context("model_type must be a string"),
        None => Ok(""),
    }
}

fn nested(settings: &Object) -> Option<&Object> {
    NESTS.iter().find_map(|nest| settings.get(*nest)?.as_object())
}

pub struct LanguageModel<'a> {
    pub settings: &'a Object,
    pub family: Family,
}

pub fn language_model(top: &Object) -> Result<LanguageModel<'_>> {
    ensure!(
        !top.get("is_encoder_decoder").is_some_and(is_set),
        "it has is_encoder_decoder, and so two kinds of cache"
    );
    let outer = model_type(top)?;
    let find = |table: &[(&str, &'static str)]| {
        table.iter().find(|(wrapper, _)| *wrapper == outer).map(|(_, family)| *family)
    };
    let fixed = find(FIXED);
    let open = find(OPEN);
    let Some(mut settings) = nested(top) else {
        let Some(name) = fixed.or(open) else {
            return Ok(LanguageModel { settings: top, family: families::find(outer)? });
        };
        // Older files of a wrapper have the language model's settings beside its own.
        if !top.contains_key("num_hidden_layers") {
            bail!("it has no text_config");
        }
        return Ok(LanguageModel { settings: top, family: families::find(name)? });
    };
    while let Some(inner) = nested(settings) {
        settings = inner;
    }
    let name = match (fixed, open, model_type(settings)?) {
        (Some(name), _, _) | (_, Some(name), "") => name,
        (_, Some(_), inner) => inner,
        (None, None, inner) if outer.is_empty() => inner,
        // It may attend to images in layers of its own.
        (None, None, _) => bail!("model_type is {outer:.60}, whose cache is not known here"),
    };
    Ok(LanguageModel { settings, family: families::find(name)? })
}
