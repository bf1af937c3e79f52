"""The stream detector: finds loops in one channel of a reply while it arrives."""

from supervisor.detect._stream._detector import StreamDetector

__all__ = ["StreamDetector"]
