use super::parse;

const BASE: &str = r#""num_hidden_layers": 6, "num_attention_heads": 32, "hidden_size": 4096"#;

/// The layers, roles, heads and head size of each shape.
fn geometry(text: &str) -> Result<Vec<[u32; 4]>, String> {
    let shapes = parse(text.replace("BASE", BASE).as_bytes()).map_err(|error| error.to_string())?;
    Ok(shapes
        .iter()
        .map(|shape| [shape.layers, shape.roles, shape.heads, shape.head_size])
        .collect())
}

fn file(family: &str, fields: &str) -> String {
    format!(r#"{{"model_type": "{family}", {fields}}}"#)
}

/// Each case has a `model_type`, the file's other fields, and the shapes.
fn assert_read(cases: &[(&str, &str, &[[u32; 4]])]) {
    for (family, fields, expected) in cases {
        assert_eq!(geometry(&file(family, fields)).as_deref(), Ok(*expected), "{family}: {fields}");
    }
}

#[test]
#[rustfmt::skip]
fn an_omitted_field_has_its_familys_default() {
    assert_read(&[
        ("llama", "BASE", &[[6, 2, 32, 128]]),
        ("mistral", "BASE", &[[6, 2, 8, 128]]),
        ("mistral", r#"BASE, "num_key_value_heads": null, "head_dim": null"#, &[[6, 2, 32, 128]]),
        ("gemma2", "BASE", &[[6, 2, 4, 256]]),
        ("qwen3", r#""hidden_size": 1024, "num_attention_heads": 16, "num_key_value_heads": 8.0"#, &[[32, 2, 8, 128]]),
        ("gpt_oss", r#""vocab_size": 9"#, &[[36, 2, 8, 64]]),
        ("gpt2", r#""n_layer": 3"#, &[[3, 2, 12, 64]]),
        ("exaone", r#""num_layers": 30, "hidden_size": 2560"#, &[[30, 2, 8, 80]]),
        ("minicpm3", "BASE", &[[6, 1, 1, 288]]),
    ]);
}

#[test]
#[rustfmt::skip]
fn heads_are_counted_by_the_familys_rule() {
    assert_read(&[
        ("falcon", r#"BASE, "num_kv_heads": 32"#, &[[6, 2, 1, 128]]),
        ("falcon", r#"BASE, "num_kv_heads": 8, "new_decoder_architecture": true"#, &[[6, 2, 8, 128]]),
        ("falcon", r#"BASE, "multi_query": false"#, &[[6, 2, 32, 128]]),
        ("gpt_bigcode", "BASE", &[[6, 2, 1, 128]]),
        ("chatglm", r#"BASE, "multi_query_group_num": 2"#, &[[6, 2, 32, 128]]),
        ("chatglm", r#"BASE, "multi_query_group_num": 2, "multi_query_attention": true"#, &[[6, 2, 2, 128]]),
        ("dbrx", r#"BASE, "attn_config": {"kv_n_heads": 4}"#, &[[6, 2, 4, 128]]),
        ("deepseek_v3", r#"BASE, "num_key_value_heads": 32, "kv_lora_rank": 256, "v_head_dim": 128"#, &[[6, 1, 1, 320]]),
        ("longcat_flash", r#""num_layers": 5"#, &[[10, 1, 1, 576]]),
    ]);
}

#[test]
#[rustfmt::skip]
fn layers_with_no_cache_are_left_out() {
    assert_read(&[
        ("qwen3_next", "BASE", &[[1, 2, 2, 256]]),
        ("qwen3_next", r#"BASE, "full_attention_interval": 2"#, &[[3, 2, 2, 256]]),
        ("jamba", r#"BASE, "attn_layer_period": 4, "attn_layer_offset": 1"#, &[[2, 2, 8, 128]]),
        ("bamba", r#"BASE, "attn_layer_indices": [0, 5]"#, &[[2, 2, 8, 128]]),
        ("lfm2", r#"BASE, "full_attn_idxs": [2]"#, &[[1, 2, 8, 128]]),
        ("falcon_h1", r#"BASE, "attn_layer_indices": null"#, &[[6, 2, 8, 128]]),
        ("minimax", r#"BASE, "attn_type_list": [0, 0, 1, 0, 0, 1]"#, &[[2, 2, 8, 128]]),
        ("granitemoehybrid", r#""num_hidden_layers": 3, "layer_types": ["mamba", "attention", "mamba"]"#, &[[1, 2, 32, 128]]),
        ("nemotron_h", r#""hybrid_override_pattern": "M*E-*M*""#, &[[3, 2, 8, 128]]),
        ("nemotron_h", r#""layers_block_type": ["mlp", "full_attention", "mamba"]"#, &[[1, 2, 8, 128]]),
        ("kimi_linear", r#"BASE, "linear_attn_config": {"full_attn_layers": [1, 3, 6]}"#, &[[3, 1, 1, 576]]),
        ("zamba2", r#""num_hidden_layers": 2, "layers_block_type": ["mamba", "hybrid"], "attention_head_dim": 160, "kv_channels": 80"#, &[[1, 2, 32, 160]]),
        ("gemma3n_text", r#"BASE, "num_kv_shared_layers": 2"#, &[[4, 2, 2, 256]]),
        ("mllama", r#""text_config": {"num_attention_heads": 32}"#, &[[32, 2, 8, 128]]),
    ]);
}

#[test]
#[rustfmt::skip]
fn layers_may_differ_in_shape() {
    let nas = r#""num_hidden_layers": 3, "num_attention_heads": 16, "hidden_size": 256, "block_configs": [
        {"attention": {"n_heads_in_group": 8}}, {"attention": {"no_op": true}}, {"attention": {"n_heads_in_group": 2}}]"#;
    let global = r#""num_hidden_layers": 13, "num_global_key_value_heads": 1, "global_head_dim": 384"#;
    assert_read(&[
        ("nemotron-nas", nas, &[[1, 2, 2, 16], [1, 2, 8, 16]]),
        ("gemma4_text", global, &[[10, 2, 4, 256], [3, 2, 4, 384]]),
        ("gemma4_text", &format!(r#"{global}, "attention_k_eq_v": true, "num_kv_shared_layers": 2"#), &[[10, 2, 4, 256], [1, 2, 1, 384]]),
        ("gemma4_text", r#"BASE, "per_layer_config": {"00": {"head_dim": 64}, "5": {"num_key_value_heads": 1}}"#, &[[1, 2, 4, 64], [4, 2, 4, 256], [1, 2, 1, 256]]),
        ("deepseek_v32", "BASE", &[[6, 1, 1, 576], [6, 1, 1, 128]]),
        ("glm_moe_dsa", r#"BASE, "index_topk_freq": 3, "index_head_dim": 64"#, &[[6, 1, 1, 576], [3, 1, 1, 64]]),
        ("glm_moe_dsa", r#"BASE, "index_topk_pattern": "FSSSFS""#, &[[6, 1, 1, 576], [2, 1, 1, 128]]),
        ("glm_moe_dsa", r#""num_hidden_layers": 2, "indexer_types": ["full", "shared"]"#, &[[2, 1, 1, 576], [1, 1, 1, 128]]),
        ("minimax_m3_vl_text", r#"BASE, "sparse_attention_config": {"sparse_attention_freq": [0, 1, 1, 1, 1, 0]}"#, &[[6, 2, 4, 128], [4, 1, 1, 128]]),
        ("mistral_large4_text", r#"BASE, "kv_source_layers": [0, 0, 2, 2, 2, 5]"#, &[[3, 1, 1, 576], [6, 1, 1, 128]]),
        ("mimo_v2_flash", r#"BASE, "hybrid_layer_pattern": [0, 1, 1, 0, 1, 0]"#, &[[3, 1, 4, 320], [3, 1, 8, 320]]),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_multimodal_model_gives_its_language_models_geometry() {
    assert_read(&[
        ("gemma3", r#""hidden_size": 7, "text_config": {BASE}"#, &[[6, 2, 4, 256]]),
        ("llava", r#""text_config": {"vocab_size": 9}"#, &[[32, 2, 32, 128]]),
        ("llava", r#""text_config": {"model_type": "mistral"}"#, &[[32, 2, 8, 128]]),
        ("qwen2_5_vl", "BASE", &[[6, 2, 8, 128]]),
        ("qwen2_5_omni", r#""thinker_config": {"text_config": {BASE}}, "talker_config": {"head_dim": 1}"#, &[[6, 2, 4, 128]]),
        ("internvl_chat", r#""llm_config": {"model_type": "qwen3_moe", BASE}"#, &[[6, 2, 4, 128]]),
    ]);
}

#[test]
fn a_file_with_no_family_is_taken_at_its_word() {
    for (text, expected) in [
        (r#"{"n_layer": 12, "n_head": 12, "n_embd": 768}"#, [12, 2, 12, 64]),
        ("\u{feff}\r\n{BASE,\r\n\"num_key_value_heads\": 8, \"x\": [{}]}\r\n", [6, 2, 8, 128]),
        (
            r#"{BASE, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 96}"#,
            [6, 1, 1, 576],
        ),
        (r#"{BASE, "time_step_limit": [-Infinity, Infinity, NaN]}"#, [6, 2, 32, 128]),
    ] {
        assert_eq!(geometry(text), Ok(vec![expected]), "{text}");
    }
}

#[test]
#[rustfmt::skip]
fn what_cannot_be_read_is_named() {
    for (text, cause) in [
        ("{}".into(), "no num_hidden_layers"),
        (r#"{BASE, "attn_layer_period": 8}"#.into(), "attn_layer_period, and no model_type"),
        (r#"{BASE, "shared_kv": 2}"#.into(), "shared_kv, and no model_type"),
        (r#"{BASE, "kv_lora_rank": 512}"#.into(), "no qk_rope_head_dim"),
        (r#"{"n_layer": 1, "n_head": 3, "n_embd": 8}"#.into(), "hidden_size is 8"),
        (file("InfinityNaN", "BASE"), "model_type is InfinityNaN, whose cache is not known"),
        (file("flamingo", r#""text_config": {"model_type": "llama"}"#), "model_type is flamingo"),
        (file("llava", r#""text_config": {"model_type": "rwkv"}"#), "model_type is rwkv"),
        (file("llava", r#""vocab_size": 9"#), "no text_config"),
        (file("deepseek_v4", "BASE"), "several tokens into one cell"),
        (file("llama", r#"BASE, "is_encoder_decoder": true"#), "is_encoder_decoder"),
        (file("llama", r#"BASE, "kv_lora_rank": 512"#), "it has kv_lora_rank"),
        (file("llama", r#"BASE, "num_key_value_heads": 0"#), "num_key_value_heads is 0, but must be a whole number from 1 to 16384"),
        (file("llama", r#"BASE, "head_dim": [64, 128]"#), "head_dim is [64,128]"),
        (file("llama", r#"BASE, "head_dim": NaN"#), "head_dim is \"NaN\""),
        (file("llama", r#"BASE, "v_head_dim": 64"#), "v_head_dim is 64"),
        (file("llama", r#"BASE, "n_layer": 7"#), "num_hidden_layers is 6, but n_layer is 7"),
        (file("llama", r#"BASE, "layer_types": ["full_attention"]"#), "layer_types has 1 entries"),
        (file("llama", r#""num_hidden_layers": 1, "layer_types": ["conv"]"#), "layer_types has \"conv\""),
        (file("gpt_neox", r#"BASE, "head_dim": 64"#), "head_dim is 64"),
        (file("bamba", "BASE"), "no layer with attention"),
        (file("bamba", r#"BASE, "attn_layer_indices": [6]"#), "from 0 to 5"),
        (file("nemotron_h", r#"BASE, "hybrid_override_pattern": "M*""#), "types of 2 layers"),
        (file("gemma4_text", r#"BASE, "per_layer_config": {"6": {}}"#), "6, which is no layer"),
        (file("gemma4_text", r#"BASE, "per_layer_config": {"1": {"skip": ["attention"]}}"#), "sets skip"),
        (file("deepseek_v32", r#""num_hidden_layers": 8193"#), "the limit is 16384"),
    ] {
        let error = geometry(&text).unwrap_err();
        assert!(error.contains(cause) && error.contains("--kv-heads"), "{text}: {error}");
    }
    assert!(geometry(r#"{"a": True}"#).is_err_and(|error| error.contains("not a JSON object") && error.contains("column 7")));
    assert!(geometry("[1]").is_err_and(|error| error.contains("expected a map")));
}
