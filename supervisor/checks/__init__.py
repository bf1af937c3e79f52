"""The completion checklist: what must be true of the world before an agent's final answer counts."""

from supervisor.checks._base import Check, Marked
from supervisor.checks._commands import Command, GitClean
from supervisor.checks._files import FilesAbsent, FilesChanged, FilesExist

__all__ = ["Check", "Command", "FilesAbsent", "FilesChanged", "FilesExist", "GitClean", "Marked"]
