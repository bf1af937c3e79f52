import json
import random
import tracemalloc

import pytest

from supervisor.detect import StreamDetector
from supervisor.policy import Policy, StreamPolicy
from tests.detect_stream.good_work import GOOD_WORK
from tests.detect_stream.texts import LOOPS, SENTENCE, findings, hanzi, prose, stop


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
    assert detector.novel < 4 * len(SENTENCE)
    detector.feed("Ah")
    assert detector.novel == 5 * len(SENTENCE) + 2


def test_the_end_of_a_stream_releases_what_was_held():
    detector = StreamDetector()
    detector.feed(SENTENCE * 5)
    assert detector.close() is None
    assert detector.novel == 5 * len(SENTENCE)


def test_a_numbered_repeat_is_held_and_then_released():
    detector, text = (
        StreamDetector(prompt="Say it 20 times."),
        "".join(f"{i}. {SENTENCE}\n" for i in range(20)),
    )
    assert detector.feed(text) is None
    assert detector.novel < len(text) / 2
    detector.feed(prose(300))
    assert detector.novel == len(text) + 300


@pytest.mark.parametrize("seed", range(20))
def test_any_mixture_gives_the_same_findings_however_it_is_cut(seed):
    rng = random.Random(seed)
    sources = [*GOOD_WORK.values(), *LOOPS.values(), "\\" * 99, "\\u12\n" * 50, "\ud800\0```" * 40]
    text = "".join(rng.choice(sources)[: rng.choice([5, 150, 400, 1500])] for _ in range(12))
    assert findings(text, chunk=1) == findings(text, chunk=rng.randint(2, 8))
    assert stop(text, chunk=1) == stop(text, chunk=rng.randint(9, 999)) == stop(text, chunk=len(text))


@pytest.mark.parametrize(
    "part",
    [
        prose,
        hanzi,
        lambda size, seed: random.Random(seed).randbytes(size // 2).hex(),
        lambda size, seed: "ab" * size,
    ],
    ids=["prose", "no spaces", "no tokens", "loop"],
)
def test_memory_is_bounded(part):
    parts = [part(5000, seed) for seed in range(50)]
    patient = Policy(stream=StreamPolicy(repeat_chars=10**9))
    tracemalloc.start()
    try:
        detector = StreamDetector(patient, prompt="x" * 5_000_000)
        sizes = []
        for part in parts:
            assert detector.feed(part) is None
            sizes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert max(sizes[25:]) < 1.2 * max(sizes[:25]) < 2_000_000
