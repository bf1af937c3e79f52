"""The four detectors and the similarity measures. All are synchronous, do no I/O, and work alone."""

from supervisor.detect._calls import call_signature
from supervisor.detect._measures import (
    compression_distance,
    compression_ratio,
    cosine_similarity,
    levenshtein,
    ngram_jaccard,
    sequence_similarity,
    shannon_entropy,
    token_jaccard,
)
from supervisor.detect._progress import ProgressDetector
from supervisor.detect._signature import SignatureDetector
from supervisor.detect._stream import StreamDetector
from supervisor.detect._turn import TurnDetector
from supervisor.detect._types import Committed, Draft, Finding, Prompt, Reading, Reported, Results

__all__ = [
    "Committed",
    "Draft",
    "Finding",
    "ProgressDetector",
    "Prompt",
    "Reading",
    "Reported",
    "Results",
    "SignatureDetector",
    "StreamDetector",
    "TurnDetector",
    "call_signature",
    "compression_distance",
    "compression_ratio",
    "cosine_similarity",
    "levenshtein",
    "ngram_jaccard",
    "sequence_similarity",
    "shannon_entropy",
    "token_jaccard",
]
