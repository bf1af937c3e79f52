"""Any causal language model of transformers, on PyTorch. Runs in a worker."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from supervisor.providers._local.download import weight_files
from supervisor.providers._local.engine import Step
from supervisor.providers._local.worker import checkpoint


class TorchModel:
    runtime = "PyTorch"

    def __init__(self, name: str, device: str | None, dtype: str | None) -> None:
        self._torch: Any = import_module("torch")
        self._transformers: Any = import_module("transformers")
        # transformers reads other formats too. If it fails as well, it explains the fault better.
        with suppress(Exception):
            weight_files(name)
        device = device or ("cuda" if self._torch.cuda.is_available() else "cpu")
        # Most processors emulate half precision, slowly.
        dtype = dtype or ("float32" if device == "cpu" else "auto")
        model = self._transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=dtype, trust_remote_code=False
        )
        self._model = model.to(device).eval()
        self.config, self.defaults = model.config.get_text_config(), model.generation_config
        # The caller picks each token and ends the reply, so `generate` itself must be plain and greedy.
        model.generation_config = self._transformers.GenerationConfig()
        # Reading a long prompt is a single step, so look for cancellation between layers too.
        for module in model.modules():
            if isinstance(module, self._torch.nn.ModuleList):
                for layer in module:
                    layer.register_forward_pre_hook(checkpoint)

    def run(self, prompt: list[int], limit: int, step: Step) -> None:
        ended = False

        def force_choice(ids: Any, scores: Any) -> Any:
            nonlocal ended
            # On some devices, transformers takes one more step after it is told to stop.
            token = None if ended else step(scores[0].float().cpu().numpy())
            ended = token is None
            forced = self._torch.full_like(scores, float("-inf"))
            forced[0, token or 0] = 0.0
            return forced

        def has_ended(ids: Any, scores: Any, **_: Any) -> Any:
            return self._torch.tensor([ended], device=ids.device)

        ids = self._torch.tensor([prompt], device=self._model.device)
        self._model.generate(
            ids,
            attention_mask=self._torch.ones_like(ids),
            max_new_tokens=limit,
            logits_processor=self._transformers.LogitsProcessorList([force_choice]),
            stopping_criteria=self._transformers.StoppingCriteriaList([has_ended]),
        )
