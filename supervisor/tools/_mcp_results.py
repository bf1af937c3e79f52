"""An MCP server's tools and results, in the forms that providers accept."""

import base64
import hashlib
import re

from mcp import types

from supervisor.messages import Image, ToolSchema
from supervisor.tools._results import render

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def safe_name(prefix: str, name: str) -> str:
    """The name that the model sees. It depends on no other tool, so it is known before the server starts."""
    safe = prefix + re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if name and name.isascii() and len(safe) <= 64:
        return safe
    return f"{safe[:55]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def schema_of(name: str, tool: types.Tool) -> ToolSchema:
    # Some providers refuse an object with no `properties`.
    parameters = {"type": "object", "properties": {}} | tool.input_schema
    return ToolSchema(name, tool.description or tool.title or "", parameters)


def read(result: types.CallToolResult) -> tuple[str, tuple[Image, ...]]:
    """The text and images. Structured content stands in only for missing text, which usually repeats it."""
    parts = [_part(block) for block in result.content]
    has_text = any(isinstance(block, types.TextContent) and block.text for block in result.content)
    if result.structured_content is not None and not has_text:
        parts.insert(0, render(result.structured_content)[0])
    if any(isinstance(part, Image) for part in parts):
        return render(parts)
    return "\n".join(part for part in parts if isinstance(part, str) and part), ()


def _part(block: types.ContentBlock) -> str | Image:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"[resource {block.name}: {block.uri}]"
    if not isinstance(block, types.EmbeddedResource):
        return _binary(block.mime_type, block.data)
    if isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return _binary(block.resource.mime_type or "binary", block.resource.blob)


def _binary(kind: str, data: str) -> str | Image:
    """One image that a provider refuses would fail every later turn, so the doubtful ones are left out."""
    kind, data = kind.lower().replace("image/jpg", "image/jpeg"), "".join(data.split())
    try:
        if kind in _IMAGE_TYPES and base64.b64decode(data, validate=True):
            return Image(f"data:{kind};base64,{data}")
    except ValueError:
        pass
    return f"[{kind} content that cannot be shown]"
