"""Supervise a program that already exists, in its own process.

`supervise` is for the `openai` and `anthropic` SDKs. The adapters for agent frameworks are the modules
`langchain`, `pydantic_ai` and `openai_agents`. Each of them loads only when it is used.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from supervisor.integrations._sdk.supervise import supervise

__all__ = ["supervise"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "supervise":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from supervisor.integrations._sdk.supervise import supervise

        return supervise
