"""The public `supervise`."""

import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, cast

from supervisor._journal.location import check_location, is_url, open_store
from supervisor._turn.budget import Stop
from supervisor.errors import ConfigError
from supervisor.integrations._on_event import OnEvent, check_on_event
from supervisor.integrations._sdk import http_client
from supervisor.integrations._sdk.supervision import Supervision
from supervisor.policy import Policy
from supervisor.providers import Provider

ClientT = TypeVar("ClientT")


class _Sdk(NamedTuple):
    package: str
    clients: tuple[str, str]
    error: str


_SDKS = (
    _Sdk("openai", ("OpenAI", "AsyncOpenAI"), "OpenAIError"),
    _Sdk("anthropic", ("Anthropic", "AsyncAnthropic"), "AnthropicError"),
)


def supervise(
    client: ClientT,
    *,
    policy: Policy | None = None,
    fallbacks: Sequence[Provider] = (),
    journal: str | os.PathLike[str] | None = None,
    on_event: OnEvent | None = None,
    stop: Stop = None,
) -> ClientT:
    """Return a supervised copy of an `openai` or `anthropic` client, which may be sync or async.

    Its requests leave through the HTTP client that `client` has, so closing either closes both. A halted
    conversation raises `supervisor.Halted`. `fallbacks` take over in order, for loops and for faults.
    `journal` names a SQLite file or is a postgresql:// URL. `on_event` is called with each event, in the
    thread or task that made the request. `stop` is each conversation's budget.
    """
    sdk, given = _sdk_of(client), cast(Any, client)
    if not isinstance(fallbacks, list | tuple) or not all(isinstance(each, Provider) for each in fallbacks):
        example = 'supervisor.providers.OpenAI("gpt-5")'
        raise ConfigError(f"fallbacks: expected a list of providers, such as [{example}]")
    check_on_event(on_event)
    if journal is not None:
        journal = check_location(journal)
        journal = journal if is_url(journal) else os.path.abspath(os.path.expanduser(journal))
    supervision = Supervision(
        sdk.package,
        getattr(sys.modules[sdk.package], sdk.error),
        str(given.base_url.copy_with(userinfo=b"", query=None)),
        policy,
        stop,
        tuple(fallbacks),
        journal,
        on_event,
    )
    if journal is not None:
        open_store(journal).close()  # A mistake shows now, and not at the first request.
    inner = http_client.unwrap(given._client)
    return cast(ClientT, _copy(given, http_client.wrap(inner, _library_of(inner), supervision)))


def _copy(client: Any, http: object) -> object:
    """The SDK makes a copy by calling the client's class, which may be the program's own."""
    fix = "its __init__ must take **options, and pass them to the SDK's"
    refusal = ConfigError(f"client: {type(client).__name__} cannot be copied with another http_client; {fix}")
    try:
        copy = client.copy(http_client=http)
    except TypeError as error:
        raise refusal from error
    if copy._client is not http:
        raise refusal
    return copy


def _sdk_of(client: object) -> _Sdk:
    """Only an SDK that is imported already can have made the client."""
    for sdk in _SDKS:
        module = sys.modules.get(sdk.package)
        if module and isinstance(client, tuple(getattr(module, name) for name in sdk.clients)):
            return sdk
    kind = type(client)
    if kind.__module__.startswith("anthropic.") and kind.__name__.startswith(("Anthropic", "AsyncAnthropic")):
        raise ConfigError(f"client: {kind.__name__} has an API of its own, which cannot be supervised")
    got = f"the class {client.__name__} itself" if isinstance(client, type) else kind.__name__
    raise ConfigError(f"client: expected an openai or anthropic client, such as openai.OpenAI(), got {got}")


def _library_of(inner: object) -> ModuleType:
    for name in ("httpx2", "httpx"):
        if (module := sys.modules.get(name)) and isinstance(inner, (module.Client, module.AsyncClient)):
            return module
    raise ConfigError(f"client: its HTTP client is a {type(inner).__name__}, and not one of httpx2 or httpx")
