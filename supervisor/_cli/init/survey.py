"""Asking each source for its models, and choosing one of them."""

import asyncio
import re

import anyio
from msgspec import Struct

from supervisor._cli.init.sources import Source, holds_a_key
from supervisor._cli.model_list import list_models
from supervisor.errors import ConfigError, ProviderError
from supervisor.providers._kinds import HTTP_KINDS

LIST_SECONDS = 10.0
_LONGEST_NAME = 500
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|minilm|\bbge\b|whisper|transcribe|\btts\b|audio|realtime|dall-e|image|moderation|guard",
    re.IGNORECASE,
)
_CHEAP = re.compile(r"\b(mini|haiku|flash|luna)\b", re.IGNORECASE)


class Finding(Struct, frozen=True, kw_only=True):
    """What a source has. Without a `model` it cannot be used, and `trouble` says why."""

    source: Source
    model: str | None = None
    others: tuple[str, ...] = ()
    trouble: str | None = None


async def survey(sources: list[Source]) -> list[Finding]:
    return await asyncio.gather(*map(_examine, sources))


async def _examine(source: Source) -> Finding:
    if source.fault:
        return Finding(source=source, trouble=source.fault)
    chosen = source.chosen_model if source.chosen_model and _is_a_name(source.chosen_model) else None
    try:
        listed = await _ask(source)
    except ConfigError:
        return Finding(source=source, trouble=f"{source.key_variable} is not a key; use one line of ASCII")
    except ProviderError as error:
        # A key that is forbidden to list the models may still be allowed to use them.
        if error.kind == "auth" and error.status != 403:
            cause = (
                f"the key in {source.key_variable} was refused" if source.key_variable else "it wants a key"
            )
            return Finding(source=source, trouble=f"{cause} ({error})")
        return Finding(source=source, model=chosen or source.usual_model, trouble=_explain(error, source))
    models = [name for name in listed if _is_a_name(name) and not _NOT_FOR_CHAT.search(name)]
    if not (model := chosen or _choose(models, source)):
        fix = "get one with `ollama pull NAME`" if source.kind == "ollama" else "load one"
        return Finding(source=source, trouble=f"it has no chat model; {fix}")
    return Finding(source=source, model=model, others=tuple(name for name in models if name != model))


async def _ask(source: Source) -> list[str]:
    provider = HTTP_KINDS[source.kind]("any", base_url=source.base_url, api_key_env=source.key_variable)
    try:
        await provider.prepare()
        with anyio.move_on_after(LIST_SECONDS):
            return await list_models(provider)
        raise ProviderError("stall", f"no answer in {LIST_SECONDS:g} s")
    finally:
        await provider.aclose()


def _explain(error: ProviderError, source: Source) -> str:
    if error.kind == "connection" and not source.is_vendor and "Connect call failed" in str(error):
        fix = "start it with `ollama serve`" if source.kind == "ollama" else "start it"
        return f"no server is listening at {source.base_url}; {fix}"
    return f"it did not list its models ({error})"


def _choose(models: list[str], source: Source) -> str | None:
    """A vendor has many models, and a first try should be cheap. Ollama lists its newest first."""
    if source.usual_model in models:
        return source.usual_model
    cheap = filter(_CHEAP.search, models if source.is_vendor else ())
    return next(cheap, models[0] if models else None)


def _is_a_name(text: str) -> bool:
    return bool(text.strip()) and text.isprintable() and len(text) <= _LONGEST_NAME and not holds_a_key(text)
