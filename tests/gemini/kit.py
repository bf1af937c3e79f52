"""Google's own SDK as a client of the gateway."""

import ssl
from contextlib import asynccontextmanager

from google import genai
from google.genai import types

from tests.gateway.kit import KEY
from tests.servers import Call, Reply

PATH = "/v1beta/models/gemini-test"
WHOLE, SSE, ARRAY = (
    f"{PATH}:{end}" for end in ("generateContent", "streamGenerateContent?alt=sse", "streamGenerateContent")
)
QUESTION = {"contents": [{"role": "user", "parts": [{"text": "Where is the dog?"}]}]}
STUCK = Reply("Let me look.", "The file will say.", [Call("read", {"path": "dog.txt"})])
DIARY = Reply("I will try the diary.", calls=[Call("read", {"path": "diary.txt"})])
_NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
"""Loading the system's would take most of each test's time."""


def read(path: str) -> str:
    """Read a file."""
    if path != "diary.txt":
        raise FileNotFoundError("No such file.")
    return "Under the porch."


def client(running, key=KEY, *, vertexai=False, **options):
    unverified = {"verify": _NO_CERTIFICATES}
    http = types.HttpOptions(
        base_url=running.url,
        client_args=unverified,
        async_client_args=unverified | {"ssl": _NO_CERTIFICATES},
        **options,
    )
    return genai.Client(api_key=key, vertexai=vertexai, http_options=http)


@asynccontextmanager
async def async_client(running, *arguments, **options):
    with client(running, *arguments, **options) as made:
        async with made.aio as aio:
            yield aio


async def say(chat, text, stream):
    """Return all the text that the person is shown. The SDK runs any calls itself."""
    if not stream:
        return text_of(await chat.send_message(text))
    return "".join([text_of(chunk) async for chunk in await chat.send_message_stream(text)])


def text_of(response):
    return "".join(part.text for part in response.parts or () if part.text and not part.thought)


def parts_of(request, kind):
    return [part[kind] for item in request.body["contents"] for part in item["parts"] if kind in part]
