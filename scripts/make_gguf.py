"""Write a SmolLM2 instruct model as an 8-bit GGUF file, for the tests that need a real llama-server.

pip install gguf huggingface-hub safetensors torch
python scripts/make_gguf.py .cache/SmolLM2-135M.gguf
"""

import argparse
import json
from pathlib import Path

import gguf
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file


def pair_rotary_rows(weight, heads):
    """transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    return weight.unflatten(0, (heads, 2, -1)).transpose(1, 2).flatten(0, 2)


def write_shape(out, config):
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])


def write_tokenizer(out, config, tokenizer, template):
    ids, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(ids, key=ids.get)
    control = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types([gguf.TokenType.CONTROL if t in control else gguf.TokenType.NORMAL for t in tokens])
    out.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)
    out.add_chat_template(template)


def write_weights(out, config, weights):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    q8 = gguf.GGMLQuantizationType.Q8_0
    for key, weight in weights.items():
        if heads := rotary.get(key.split(".")[-2]):
            weight = pair_rotary_rows(weight, heads)
        name, array = names.get_name(key, try_suffixes=(".weight",)), weight.float().numpy()
        if array.ndim == 2:
            out.add_tensor(name, gguf.quantize(array, q8), raw_dtype=q8)
        else:
            out.add_tensor(name, array)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("target", type=Path)
    parser.add_argument("--size", choices=["135M", "360M", "1.7B"], default="135M")
    arguments = parser.parse_args()
    model = f"HuggingFaceTB/SmolLM2-{arguments.size}-Instruct"
    config, tokenizer, chat = (
        json.loads(Path(hf_hub_download(model, f"{name}.json")).read_bytes())
        for name in ("config", "tokenizer", "tokenizer_config")
    )
    arguments.target.parent.mkdir(parents=True, exist_ok=True)
    partial = arguments.target.with_suffix(".partial")  # An interrupted build must not pass for a model.
    out = gguf.GGUFWriter(partial, "llama")
    out.add_name(model)
    write_shape(out, config)
    write_tokenizer(out, config, tokenizer, chat["chat_template"])
    write_weights(out, config, load_file(hf_hub_download(model, "model.safetensors")))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()
    partial.replace(arguments.target)


if __name__ == "__main__":
    main()
