"""The ONNX graph is ours, so it is held to what transformers computes on PyTorch."""

import pytest

from supervisor.errors import ProviderError
from tests.providers.asking import ask
from tests.real.runtimes import RUNTIMES, local_on

pytestmark = [pytest.mark.anyio, pytest.mark.model]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def save_random_llama(folder, **changes):
    """Unlike SmolLM2, it has several files, in float32, and an output layer of its own."""
    import torch
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=49152, initializer_range=0.2, **shape | changes)
    LlamaForCausalLM(config).save_pretrained(folder, max_shard_size="13MB")
    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
    return folder


async def scores(runtime, model):
    """Of four tokens, after a prompt that is read in several pieces."""
    engine, seen = await local_on(runtime, model)._loaded(), []
    assert engine._model.runtime == runtime

    def step(vector):
        seen.append(vector.copy())
        return 500 + len(seen) if len(seen) < 4 else None

    engine._model.run(list(range(1000, 1300)), 4, step)
    return seen


@pytest.mark.parametrize("published", [True, False], ids=["SmolLM2", "random"])
async def test_both_runtimes_give_the_same_scores(published, tmp_path):
    from numpy.testing import assert_allclose

    model = SMOLLM if published else save_random_llama(tmp_path)
    expected, actual = [await scores(runtime, model) for runtime in RUNTIMES]
    assert len(actual) == 4
    assert_allclose(actual, expected, atol=2e-3)


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"attention_bias": True}, "biases"),
        ({"hidden_act": "gelu"}, "'gelu'"),
        ({"num_attention_heads": 8}, "heads of size 8"),
        ({"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}}, "scaled rotary"),
    ],
)
async def test_a_model_that_the_graph_does_not_fit_is_left_to_pytorch(changes, named, tmp_path):
    save_random_llama(tmp_path, **changes)
    with pytest.raises(ProviderError, match=rf"{named}.* needs PyTorch; .*\[local\]"):
        await local_on("ONNX Runtime", tmp_path).prepare()
    assert (await ask(local_on("PyTorch", tmp_path), "Hi", max_tokens=2)).usage.output_tokens == 2


async def test_a_missing_file_of_weights_is_named(tmp_path):
    [file, *_] = save_random_llama(tmp_path).glob("model-*.safetensors")
    file.unlink()
    with pytest.raises(ProviderError, match=f"{file.name}, which its index names"):
        await local_on("ONNX Runtime", tmp_path).prepare()
