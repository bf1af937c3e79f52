"""Tools: plain functions that a model may call."""

from supervisor.tools._tool import Tool, tool

__all__ = ["Tool", "tool"]
