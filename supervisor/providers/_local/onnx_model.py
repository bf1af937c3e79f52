"""A small model of the Llama architecture, on ONNX Runtime and without PyTorch. Runs in a worker."""

import os
from importlib import import_module
from typing import Any

from supervisor._extras import install_hint
from supervisor.providers._local import onnx_graph
from supervisor.providers._local.download import weight_files
from supervisor.providers._local.engine import Step
from supervisor.providers._local.worker import checkpoint

_TOKENS_AT_ONCE = 128
"""A prompt is read in pieces, so that a cancelled request soon stops."""
_FATAL_ONLY = 4


class OnnxModel:
    runtime = "ONNX Runtime"

    def __init__(self, name: str) -> None:
        self._numpy: Any = import_module("numpy")
        transformers = import_module("transformers")
        self.config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        if feature := onnx_graph.unsupported(self.config):
            raise ValueError(f"a model with {feature} needs PyTorch; {install_hint('local')}")
        try:
            self.defaults = transformers.GenerationConfig.from_pretrained(name)
        except OSError:  # The file is optional.
            self.defaults = transformers.GenerationConfig.from_model_config(self.config)
        self._session = _session(self.config, onnx_graph.constants(self.config, _read_weights(name)))
        self._cache_names = [each.name for each in self._session.get_inputs()[2:]]

    def run(self, prompt: list[int], limit: int, step: Step) -> None:
        numpy = self._numpy
        empty = numpy.zeros((1, self.config.num_key_value_heads, 0, self.config.head_dim), "float32")
        cache, unread = [empty] * len(self._cache_names), prompt
        while unread:
            checkpoint()
            piece, unread = unread[:_TOKENS_AT_ONCE], unread[_TOKENS_AT_ONCE:]
            inputs = dict(zip(self._cache_names, cache, strict=True))
            inputs["tokens"] = numpy.array([piece], "int64")
            inputs["length"] = numpy.array(cache[0].shape[2] + len(piece), "int32")
            scores, *cache = self._session.run(None, inputs)
            if not unread and (token := step(scores[0])) is not None:
                unread = [token]


def _read_weights(name: str) -> dict[str, Any]:
    import_module("ml_dtypes")  # It teaches NumPy bfloat16.
    load_file = import_module("safetensors.numpy").load_file
    return {key: array for file in weight_files(name) for key, array in load_file(file).items()}


def _session(config: Any, arrays: dict[str, Any]) -> Any:
    # ONNX Runtime reports its use to Microsoft unless this is set before it starts.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # Errors are raised as well as logged.
    # Spinning, the default, is ruinous once a core is shared.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    values = [runtime.OrtValue.ortvalue_from_numpy(array) for array in arrays.values()]
    options.add_external_initializers(list(arrays), values)
    checkpoint()
    # The session copies the arrays. Its fallback would print a failure to standard output, and try again.
    graph = onnx_graph.graph(config, arrays)
    return runtime.InferenceSession(graph, options, ["CPUExecutionProvider"], enable_fallback=False)
