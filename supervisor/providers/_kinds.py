"""The provider class for each `kind` in a config."""

from supervisor._wire.registry import APIS
from supervisor.providers._anthropic import Anthropic
from supervisor.providers._base import Provider
from supervisor.providers._http import HttpProvider
from supervisor.providers._local.provider import Local
from supervisor.providers._openai import OpenAI, Responses

_PUBLIC = {public._api.name: public for public in (OpenAI, Responses, Anthropic)}

# An API needs a class of its own only for arguments of its own, or to be imported by users.
HTTP_KINDS: dict[str, type[HttpProvider]] = {
    name: _PUBLIC.get(name) or type(name.title(), (HttpProvider,), {"_api": api})
    for name, api in APIS.items()
}
KINDS: dict[str, type[Provider]] = {**HTTP_KINDS, "local": Local}
