"""The event loop's side of a local model."""

import asyncio
import os
import threading
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from supervisor._extras import install_hint
from supervisor._wire.options import DRY_SAMPLING, RETRY_SAMPLING
from supervisor._wire.types import Chunk, Done, Prefill, Request
from supervisor.errors import ConfigError, ProviderError
from supervisor.messages import Message, Reasoning, Text
from supervisor.providers._base import Provider
from supervisor.providers._local.engine import Engine, Model
from supervisor.providers._local.loading import is_installed, load
from supervisor.providers._local.onnx_model import OnnxModel
from supervisor.providers._local.options import parse_options
from supervisor.providers._local.torch_model import TorchModel
from supervisor.providers._local.worker import Worker, checkpoint, enter_native_code
from supervisor.providers._price import Price

_DTYPES = ("auto", "float32", "float16", "bfloat16")


class Local(Provider):
    """A Hugging Face chat model, given by name or folder, run in this process.

    It runs on PyTorch where that is installed (the `local` extra). Otherwise it runs on ONNX Runtime (the
    `local-light` extra), which takes only small models of the Llama architecture, on a CPU in float32.

    The weights load on first use and stay loaded.

    Args:
        model: The model's Hugging Face name, or its folder.
        device: The PyTorch device. The default is CUDA where there is one, and otherwise the CPU.
        dtype: The type of the weights. The default is `float32` on a CPU, and the model's own elsewhere.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "HuggingFaceTB/SmolLM2-135M-Instruct",
        *,
        device: str | None = None,
        dtype: str | None = None,
        options: Mapping[str, Any] | None = None,
        retry_options: Mapping[str, Any] | None = None,
        stall_seconds: float = 300.0,
        max_concurrency: int = 1,
        context_window: int | None = None,
        price: Price | Mapping[str, float] | None = None,
        spend_cap: float | None = None,
    ) -> None:
        super().__init__(
            options=options,
            retry_options=RETRY_SAMPLING if retry_options is None else retry_options,
            stall_seconds=stall_seconds,
            max_concurrency=max_concurrency,
            context_window=context_window,
            price=price,
            spend_cap=spend_cap,
        )
        if retry_options is None:
            self._default_retry_options = RETRY_SAMPLING
        if not isinstance(model, str | os.PathLike) or not os.fspath(model).strip():
            raise ConfigError(f"model: {model!r} is not a name; give a Hugging Face model's name or folder")
        if device is not None and not isinstance(device, str):
            raise ConfigError(f"device: {device!r} is not a name; use one such as 'cpu', 'cuda' or 'mps'")
        if dtype is not None and dtype not in _DTYPES:
            raise ConfigError(f"dtype: {dtype!r} is unknown; use one of {', '.join(_DTYPES)}")
        parse_options(self.options)
        parse_options(self.retry_options, "retry_options")
        self.model = os.path.expanduser(model)
        self._build = _choose_runtime(device, dtype)
        self._engine: Future[Engine] | None = None
        # An abandoned generation keeps its slot until it has really ended.
        self._slots = threading.Semaphore(max_concurrency)

    def __repr__(self) -> str:
        return f"Local(model={self.model!r})"

    async def prepare(self) -> None:
        """Load the weights, once. If the caller is cancelled, loading goes on for the next one."""
        await self._loaded()

    @asynccontextmanager
    async def stream(self, request: Request) -> AsyncIterator[AsyncIterator[Chunk]]:
        try:
            sampling = parse_options(request.options, optional=request._optional)
        except ConfigError as error:
            raise ProviderError("bad_request", str(error)) from None
        engine = await self._loaded()
        inbox = _Inbox()

        def generate() -> None:
            enter_native_code()
            with self._slots:
                checkpoint()
                try:
                    engine.generate(request, sampling, inbox.put)
                except ProviderError as error:
                    inbox.put([error.with_traceback(None)])
                except Exception as error:
                    inbox.put([ProviderError("server", f"{self.model} failed: {_summary(error)}")])

        worker = Worker(generate)
        worker.start()
        try:
            yield inbox
        finally:
            worker.abandoned = True

    @property
    def _own_sampling(self) -> Mapping[str, Any] | None:
        return DRY_SAMPLING

    def _usual_temperature(self) -> float:
        loaded = self._engine is not None and self._engine.done() and not self._engine.exception()
        return self._engine.result().usual_temperature if self._engine and loaded else 0.0

    @property
    def _may_continue(self) -> bool:
        return self._sends_prefill

    async def _prefill(self, request: Request, reasoning: str, text: str) -> Prefill | None:
        return Prefill(Message("assistant", (Reasoning(reasoning), Text(text)) if reasoning else text))

    async def _loaded(self) -> Engine:
        if self._engine is None or (self._engine.done() and self._engine.exception()):
            future = self._engine = Future()
            future.set_running_or_notify_cancel()  # From here on, a waiter cannot cancel it.
            Worker(lambda: self._load(future)).start()
        if self._engine.done():
            return self._engine.result()
        return await asyncio.wrap_future(self._engine)

    def _load(self, future: Future[Engine]) -> None:
        try:
            future.set_result(Engine(*load(self.model, self._build), f"local {self.model}"))
        except Exception as error:
            future.set_exception(ProviderError("unavailable", f"cannot load {self.model}: {_summary(error)}"))


def _choose_runtime(device: str | None, dtype: str | None) -> Callable[[str], Model]:
    """What builds a model from its name, given the packages that are installed."""
    if all(map(is_installed, ("torch", "transformers"))):
        return partial(TorchModel, device=device, dtype=dtype)
    if device not in (None, "cpu"):
        raise ConfigError(f"device: {device!r} needs PyTorch; {install_hint('local')}")
    if dtype not in (None, "float32"):
        raise ConfigError(f"dtype: {dtype!r} needs PyTorch; {install_hint('local')}")
    if all(map(is_installed, ("onnxruntime", "onnx", "transformers"))):
        return OnnxModel
    raise ConfigError(
        f"model: a local model needs a runtime; {install_hint('local-light')}. "
        "That runs the default model; the extra [local] brings PyTorch, which runs any"
    )


class _Inbox:
    """Carries one reply from a worker to the event loop. What has arrived is read without waiting."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Chunk | ProviderError] = asyncio.Queue()
        self._ended = False

    def put(self, items: Sequence[Chunk | ProviderError]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            for item in items:
                self._loop.call_soon_threadsafe(self._queue.put_nowait, item)

    def __aiter__(self) -> "_Inbox":
        return self

    async def __anext__(self) -> Chunk:
        if self._ended:
            raise StopAsyncIteration
        item = await self._queue.get()
        self._ended = isinstance(item, Done | ProviderError)
        if isinstance(item, ProviderError):
            raise item
        return item


def _summary(error: Exception) -> str:
    return " ".join(str(error).split())[:400] or type(error).__name__
