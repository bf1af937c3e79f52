"""Trying each provider with one short request, and working out what to fix if that fails."""

import difflib
import shlex
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import anyio

from supervisor._cli.check.checks import Check, Plan, Result, failed, passed, some_of
from supervisor._cli.model_list import list_models
from supervisor._config.providers import ProviderEntry, read_fallbacks, read_providers
from supervisor._config.tables import Table, key
from supervisor._wire.registry import DEFAULT_API
from supervisor._wire.served import Api
from supervisor._wire.types import Request
from supervisor.errors import FaultKind, ProviderError
from supervisor.messages import Message, ToolSchema
from supervisor.providers import Provider
from supervisor.providers._http import HttpProvider

_PROMPT = (Message("user", "Reply with the word OK."),)
_TOOL = ToolSchema("ping", "Does nothing.", {"type": "object", "properties": {}})
_GIVES_TOOLS = ("tools", "agents", "workspace", "mcp")
_LIST_SECONDS = 5.0
_FIXES: dict[FaultKind, str] = {
    "quota": "add credit to the account, or raise its limit",
    "rate_limit": "the account is at its rate limit, so try again later",
    "server": "the server is failing or still starting, so try again, or read its log",
    "truncated": "see that kind names this server's API, and that base_url is not a web page",
    "context_overflow": "lower the limit on a reply's tokens, or give the server a larger context",
}


def plan_providers(
    plan: Plan, tables: dict[str, Table], agents: dict[str, Table]
) -> dict[str, ProviderEntry] | None:
    """Add a check for each provider. Return them all, or None if any could not be loaded."""
    fallbacks = plan.load("providers", partial(read_fallbacks, tables))
    given_tools = _given_tools(agents, fallbacks or {})
    entries = {}
    for name, table in tables.items():
        subject = key("providers", name)
        alone: dict[str, Table] = {name: table | {"fallbacks": []}}
        if loaded := plan.load(subject, partial(read_providers, alone, plan.folder)):
            provider = loaded[name].provider
            entries[name] = ProviderEntry(provider, fallbacks[name] if fallbacks else ())
            plan.secrets.add(provider._keys)
            plan.closers.append(provider.aclose)
            probe = partial(_try_provider, provider, table, with_tool=name in given_tools)
            plan.add(Check(subject, probe, if_late=_if_late(provider)))
    return entries if fallbacks is not None and len(entries) == len(tables) else None


def _given_tools(agents: dict[str, Table], fallbacks: Mapping[str, tuple[str, ...]]) -> list[str]:
    """Return the providers that may get a request with tools, which some models refuse."""
    equipped = (agent for agent in agents.values() if any(map(agent.get, _GIVES_TOOLS)))
    names = [str(agent.get("provider")) for agent in equipped]
    for name in names:
        names += [other for other in fallbacks.get(name, ()) if other not in names]
    return names


def _if_late(provider: Provider) -> str:
    if isinstance(provider, HttpProvider):
        return "the server may be busy or loading the model, so try again"
    return "the model may still be downloading or loading, so try again"


async def _try_provider(provider: Provider, table: Table, *, with_tool: bool) -> Result:
    """The request has the provider's own options, since those may be what the server refuses.

    A limit on tokens could conflict with them, so the reply is abandoned at its first token instead.
    """
    request = Request(_PROMPT, (_TOOL,) if with_tool else (), dict(provider.options))
    try:
        await provider.prepare()
        async with provider.stream(request) as chunks:
            await anext(chunks)
    except ProviderError as error:
        if not isinstance(provider, HttpProvider):
            return failed(str(error))
        return failed(await _explain(error, provider, table))
    model = getattr(provider, "model", "the model")
    place = f"at {provider._endpoint.url.netloc}" if isinstance(provider, HttpProvider) else "in this process"
    return passed(f"{model} answered {place}" + (", and accepts tools" if with_tool else ""))


async def _explain(error: ProviderError, provider: HttpProvider, table: Table) -> str:
    said = str(error).rstrip(".")
    if error.kind == "connection":
        return explain_no_answer(error, provider, "base_url")
    if error.kind == "auth":
        return f"{_key_fault(provider, table)} ({said})"
    if error.status and 300 <= error.status < 400:  # The error says where base_url should point.
        return said
    if error.kind in ("unavailable", "bad_request", "truncated"):
        if (models := await _models_at(provider, None)) is None:
            if better := await better_base_url(provider):
                return f"the API is not at this address ({said}); set base_url to {better}"
            if await _models_at(provider, DEFAULT_API.root, DEFAULT_API):
                url = _url_at(provider, DEFAULT_API.root)
                return f'the server has another API ({said}); set kind to "openai", and base_url to {url}'
        elif not {provider.model, f"{provider.model}:latest"} & set(models):
            return f"{_no_such_model(provider, models)} ({said})"
        elif error.status in (404, 405):
            return f"the server lists this model, but refuses the route ({said}); try another kind"
    if error.kind == "unavailable":
        return f"{said}; see that base_url, kind and model are what this server expects"
    if error.kind == "bad_request":
        fix = "choose a model that can call tools" if "tool" in said else "correct the model or its options"
        return f"the request was refused ({said}); {fix}"
    return f"{said}; {_FIXES[error.kind]}" if error.kind in _FIXES else said


def explain_no_answer(error: ProviderError, provider: HttpProvider, setting: str) -> str:
    """`setting` is the key that has the address."""
    said, address = str(error), provider._endpoint.url.netloc
    if "WRONG_VERSION_NUMBER" in said or "record layer failure" in said:
        return f"{address} does not speak TLS; begin {setting} with http://"
    if "CERTIFICATE_VERIFY_FAILED" in said:
        return f"{said}; name the certificate of its authority in SSL_CERT_FILE"
    if provider._endpoint.url.scheme == "https":
        return f"{said}; check {setting}, the network and any HTTPS_PROXY"
    start = "start it with `ollama serve`" if provider._api.kind == "ollama" else "start the server"
    if "Connect call failed" in said:
        return f"no server is listening at {address}; {start}, or correct {setting}"
    return f"{said}; {start}, or correct {setting}"


async def better_base_url(provider: HttpProvider) -> str | None:
    """Return an address on the same server that does list models, such as the given one with /v1."""
    own = provider._api.root
    for root in dict.fromkeys((provider._root + own, own)):
        if root != provider._root and await _models_at(provider, root) is not None:
            return _url_at(provider, root)
    return None


def _url_at(provider: HttpProvider, root: str) -> str:
    return provider._endpoint.url._replace(path=root, query="").geturl()  # The query may hold a key.


async def _models_at(provider: HttpProvider, root: str | None, api: Api | None = None) -> list[str] | None:
    with anyio.move_on_after(_LIST_SECONDS), suppress(ProviderError):
        return await list_models(provider, root, api)
    return None


def _key_fault(provider: HttpProvider, table: Table) -> str:
    if not provider._endpoint.has_key:
        return "the server wants a key; export one, and name its variable in api_key_env"
    if "api_key_file" in table:
        source = "api_key_file"
    elif provider._endpoint.key:
        source = table.get("api_key_env", provider._api.vendor.key_variable)
    else:
        source = "headers"
    return f"the key in {source} was refused; replace it with one that may use this model"


def _no_such_model(provider: HttpProvider, models: list[str]) -> str:
    def likeness(name: str) -> float:
        return difflib.SequenceMatcher(None, provider.model[:200], name[:200]).ratio()

    fixes = [f"set model to one of: {some_of(sorted(models, key=likeness, reverse=True))}"] if models else []
    if provider._api.kind == "ollama" or getattr(provider, "dialect", None) == "ollama":
        fixes.insert(0, f"run `ollama pull {shlex.quote(provider.model)}`")
    fix = ", or ".join(fixes) or "load one, since it lists none"
    return f"the server has no model {provider.model!r}; {fix}"
