"""Between requests, the gateway keeps only a digest of each image. The client sends the image again."""

from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from supervisor._guard.keys import digest
from supervisor.messages import Image, Message

_LONGEST_KEPT = 1024


def with_urls(message: Message, new_url: Callable[[str], str]) -> Message:
    """Return the message with another URL for each image, or the same object if it has none."""
    if isinstance(message.content, str) or Image not in map(type, message.content):
        return message
    parts = (replace(p, url=new_url(p.url)) if isinstance(p, Image) else p for p in message.content)
    return replace(message, content=tuple(parts))


def shrunk(message: Message) -> Message:
    return with_urls(message, lambda url: f"digest:{digest(url)}" if len(url) > _LONGEST_KEPT else url)


def restored(message: Message, urls: Mapping[str, str]) -> Message:
    return with_urls(message, lambda url: urls.get(url, url))


def pairs(small: Message, whole: Message) -> Iterator[tuple[str, str]]:
    """Yield each digest in a `shrunk` message, with the URL that it stands for."""
    urls = ([part.url for part in message.parts if isinstance(part, Image)] for message in (small, whole))
    return ((short, url) for short, url in zip(*urls, strict=True) if short != url)
