"""The list at /v1/models, in a form that the clients of both OpenAI and Anthropic read."""

from collections.abc import Mapping
from typing import Any

from supervisor._wire.types import Json

Listing = Mapping[str, Json | None]
"""Models by name, each with the upstream's own entry if that is in the client's API."""
_BOTH_FORMS = {"object": "model", "type": "model", "created": 0, "created_at": "1970-01-01T00:00:00Z"}


def read_models(answer: Any) -> Listing:
    return {model["id"]: model for model in answer["data"] if isinstance(model["id"], str)}


def write_models(listing: Listing) -> Json:
    models = [
        entry or {"id": name, "display_name": name, "owned_by": "loop-supervisor", **_BOTH_FORMS}
        for name, entry in listing.items()
    ]
    return {
        "object": "list",
        "data": models,
        "has_more": False,
        "first_id": next(iter(listing), None),
        "last_id": next(reversed(list(listing)), None),
    }
