"""Digests."""

import hashlib
import re

from supervisor.messages import Image, Message

_DIGITS = re.compile(r"\d+")


def prompt_key(message: Message, *, mask_numbers: bool = False) -> str:
    text = _DIGITS.sub("0", message.text) if mask_numbers else message.text
    images = [part.url for part in message.parts if isinstance(part, Image)]
    return hashlib.sha256(repr((text, images)).encode()).hexdigest()[:16]
