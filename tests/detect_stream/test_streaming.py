import json
import random
import tracemalloc

import pytest

from supervisor.detect.stream import StreamDetector
from tests.detect_stream.texts import LOOPS, SENTENCE, prose, stop


@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize("name", LOOPS)
def test_chunking_and_hindsight_change_nothing(name, escaped):
    text = json.dumps(prose(200) + LOOPS[name]) if escaped else prose(200) + LOOPS[name]
    whole = StreamDetector().feed(text)
    assert whole.severity == "stop"
    assert StreamDetector().feed(text[: whole.offset]) == whole == stop(text, chunk=1)
    rng, detector, found, at = random.Random(name), StreamDetector(), [], 0
    while at < len(text):
        size, released = rng.choice([0, 1, 3, 64, 200]), detector.novel
        found.append(detector.feed(text[at : at + size]))
        at += size
        assert released <= detector.novel <= min(at, len(text))
    assert [f for f in found if f and f.severity == "stop"] == [whole]


def test_novel_text_is_released_at_once():
    detector = StreamDetector()
    for fed, char in enumerate(prose(3000), 1):
        detector.feed(char)
        assert detector.novel == fed


def test_copies_are_held_until_something_new_comes():
    detector = StreamDetector()
    detector.feed(SENTENCE * 5)
    assert detector.novel < 3 * len(SENTENCE)
    detector.feed("Ah")
    assert detector.novel == 5 * len(SENTENCE) + 2


def test_the_end_of_a_stream_releases_what_was_held():
    detector = StreamDetector()
    detector.feed(SENTENCE * 5)
    assert detector.close() is None
    assert detector.novel == 5 * len(SENTENCE)


def test_memory_is_bounded():
    parts = [prose(10_000, seed) for seed in range(30)]
    tracemalloc.start()
    try:
        detector = StreamDetector(prompt="x" * 5_000_000)
        sizes = []
        for part in parts:
            assert detector.feed(part) is None
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(sizes[15:]) < 1.2 * max(sizes[:15]) < 1_500_000
