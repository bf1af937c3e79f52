"""What Ollama's clients ask about models before they start, answered for a provider that is not Ollama."""

import hashlib
from typing import Any

from supervisor._wire.listing import Listing
from supervisor._wire.types import Json

_EPOCH = "1970-01-01T00:00:00Z"
_DETAILS = dict.fromkeys(("parent_model", "format", "family", "parameter_size", "quantization_level"), "")
FIXED_ANSWERS: dict[str, Json] = {
    "/version": {"version": "0.24.0"},  # Clients choose features by it, so it is the release that we follow.
    "/ps": {"models": []},
    "/pull": {"status": "success"},  # Some clients pull their model whenever they start.
    "/show": {
        "modified_at": _EPOCH,
        "details": _DETAILS,
        "model_info": {},
        # With `thinking` here, clients would ask for it unbidden.
        "capabilities": ["completion", "tools", "vision"],
    },
}


def read_tags(answer: Any) -> Listing:
    return {model["name"]: model for model in answer["models"] if isinstance(model["name"], str)}


def write_tags(listing: Listing) -> Json:
    return {"models": [entry or _tag(name) for name, entry in listing.items()]}


def _tag(name: str) -> Json:
    digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()  # `ollama list` shows its start.
    return {
        "name": name,
        "model": name,
        "modified_at": _EPOCH,
        "size": 0,
        "digest": digest,
        "details": _DETAILS,
    }
