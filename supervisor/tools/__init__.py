"""Tools: plain functions that a model may call."""

from supervisor.tools._mcp import MCP
from supervisor.tools._tool import Tool, tool
from supervisor.tools._toolbox import report_progress
from supervisor.tools._workspace import workspace

__all__ = ["MCP", "Tool", "report_progress", "tool", "workspace"]
