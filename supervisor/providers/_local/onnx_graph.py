"""The Llama architecture as a graph of ONNX Runtime's operators, over the weights of a safetensors file.

The graph takes `tokens`, the `length` of the text including them, and each layer's cached keys and values.
It gives the `scores` of the next token, and then the longer cache in the same order. A weight has its
name in the file, with underscores for dots.
"""

from collections.abc import Mapping
from importlib import import_module
from typing import Any

_MODEL = """
<ir_version: 9, opset_import: ["" : 17, "com.microsoft" : 1]>
llama (int64[1, new] tokens, int32 length, {past}) => (float[1, {vocabulary}] scores, {present}) {{
    last = Constant <value = int64 {{-1}}> ()
    minus_one = Constant <value = int32[1] {{-1}}> ()
    last_position = Add (length, minus_one)
    state0 = Gather (model_embed_tokens_weight, tokens)
    {layers}
    last_state = Gather <axis = 1> (state{depth}, last)
    normed = {norm} (last_state, model_norm_weight)
    scores = MatMul (normed, lm_head_weight)
}}
"""
_LAYER = """
    normed{i} = {norm} (state{i}, {layer}_input_layernorm_weight)
    query{i} = MatMul (normed{i}, {layer}_self_attn_q_proj_weight)
    key{i} = MatMul (normed{i}, {layer}_self_attn_k_proj_weight)
    value{i} = MatMul (normed{i}, {layer}_self_attn_v_proj_weight)
    heads{i}, keys{i}, values{i} = com.microsoft.GroupQueryAttention
        <num_heads = {heads}, kv_num_heads = {cached_heads}, do_rotary = 1>
        (query{i}, key{i}, value{i}, past_keys{i}, past_values{i}, last_position, length, cosines, sines)
    attention{i} = MatMul (heads{i}, {layer}_self_attn_o_proj_weight)
    middle{i} = Add (state{i}, attention{i})

    renormed{i} = {norm} (middle{i}, {layer}_post_attention_layernorm_weight)
    gate{i} = MatMul (renormed{i}, {layer}_mlp_gate_proj_weight)
    sigmoid{i} = Sigmoid (gate{i})
    silu{i} = Mul (gate{i}, sigmoid{i})
    up{i} = MatMul (renormed{i}, {layer}_mlp_up_proj_weight)
    gated{i} = Mul (silu{i}, up{i})
    down{i} = MatMul (gated{i}, {layer}_mlp_down_proj_weight)
    state{next} = Add (middle{i}, down{i})
"""


def unsupported(config: Any) -> str | None:
    """What a model has that the graph lacks, if anything."""
    if config.model_type != "llama":
        return f"the architecture {config.model_type!r}"
    features = {
        "quantised weights": getattr(config, "quantization_config", None),
        "scaled rotary positions": config.rope_parameters["rope_type"] != "default",
        "biases": config.attention_bias or config.mlp_bias,
        f"the activation {config.hidden_act!r}": config.hidden_act != "silu",
        f"attention heads of size {config.head_dim}": config.head_dim % 16,
    }
    return next((feature for feature, present in features.items() if present), None)


def constants(config: Any, weights: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays that the graph names, in float32."""
    numpy = import_module("numpy")
    embeddings = "model.embed_tokens.weight"
    arrays = {name: array if name == embeddings else array.T for name, array in weights.items()}
    if config.tie_word_embeddings:
        arrays.setdefault("lm_head.weight", weights[embeddings].T)
    speeds = config.rope_parameters["rope_theta"] ** -(numpy.arange(0, config.head_dim, 2) / config.head_dim)
    angles = numpy.outer(numpy.arange(config.max_position_embeddings), speeds)
    arrays |= {"cosines": numpy.cos(angles), "sines": numpy.sin(angles)}
    return {
        name.replace(".", "_"): array.astype("float32", order="C")
        for name, array in arrays.items()
        if not name.endswith(".inv_freq")  # Older files hold these speeds too.
    }


def graph(config: Any, arrays: Mapping[str, Any]) -> bytes:
    """The serialised model. It declares `arrays` as external data, which the session must be given."""
    onnx = import_module("onnx")
    model = onnx.parser.parse_model(_text(config))
    for name, array in arrays.items():
        tensor = model.graph.initializer.add(name=name, dims=array.shape, data_type=onnx.TensorProto.FLOAT)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="memory")
    return bytes(model.SerializeToString())


def _text(config: Any) -> str:
    depth, cached_heads = config.num_hidden_layers, config.num_key_value_heads
    norm = f"SimplifiedLayerNormalization <axis = -1, epsilon = {config.rms_norm_eps:e}>"
    shape = {"norm": norm, "heads": config.num_attention_heads, "cached_heads": cached_heads}
    cache = [f"{kind}{i}" for i in range(depth) for kind in ("keys", "values")]
    return _MODEL.format(
        past=", ".join(f"float[1, {cached_heads}, old, {config.head_dim}] past_{name}" for name in cache),
        present=", ".join(f"float[1, {cached_heads}, all, {config.head_dim}] {name}" for name in cache),
        layers="".join(
            _LAYER.format(i=i, next=i + 1, layer=f"model_layers_{i}", **shape) for i in range(depth)
        ),
        vocabulary=config.vocab_size,
        depth=depth,
        norm=norm,
    )
