"""Tools: plain functions that a model may call."""

from supervisor.tools._progress import report_progress
from supervisor.tools._tool import Tool, tool

__all__ = ["Tool", "report_progress", "tool"]
