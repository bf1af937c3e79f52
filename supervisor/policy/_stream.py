"""Thresholds of the stream monitor."""

from supervisor.policy._section import Section


class StreamPolicy(Section, frozen=True, kw_only=True):
    """Thresholds of the stream monitor."""
