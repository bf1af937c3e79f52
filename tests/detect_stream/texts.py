"""Seeded texts, and a way to stream them."""

import random
import string

from supervisor.detect import StreamDetector

SENTENCE = "I should look at the settings once more before I go on. "


def prose(size, seed=0):
    rng = random.Random(seed)
    text = ""
    while len(text) < size:
        words = ("".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(10))
        text += " ".join(words).capitalize() + ". "
    return text[:size]


def words(count, seed=0, letters=string.ascii_lowercase):
    rng = random.Random(seed)
    return ["".join(rng.choices(letters, k=rng.randint(4, 8))) for _ in range(count)]


def hanzi(size, seed=0):
    rng = random.Random(seed)
    return "".join("。" if i % 20 == 19 else chr(rng.randrange(0x4E00, 0x5A00)) for i in range(size))


def findings(text, chunk=4, **options):
    detector = StreamDetector(**options)
    return [f for i in range(0, len(text), chunk) if (f := detector.feed(text[i : i + chunk]))]


def stop(text, **options):
    return next((f for f in findings(text, **options) if f.severity == "stop"), None)


_rng = random.Random(1)
_POOL = [prose(70, i) + "\n" for i in range(6)]

LOOPS = {
    "sentence": SENTENCE * 30,
    "word": "very " * 200,
    "punctuation": "!" * 900,
    "whitespace": " \n" * 450,
    "uneven whitespace": "".join(_rng.choices(" \n\t", k=4000)),
    "closing tags": "</div>\n" * 200,
    "no spaces": hanzi(37) * 30,
    "right to left": "سوف أحاول مرة أخرى الآن. " * 40,
    "fence": "```python\n" + "print(total)\n" * 100,
    "list": "- check the cable\n" * 60,
    "numbered list": "".join(f"{i}. Check the cable again.\n" for i in range(1, 50)),
    "counter": "".join(f"Perhaps {i} works, but it does not, so I go on. " for i in range(200)),
    "shuffled": "".join(_rng.choices(_POOL, k=150)),
    "table rows": "| north | unknown | pending |\n" * 200,
    "numbered list in Chinese": "".join(
        f"（{tens}十{ones}）{hanzi(19)}。\n" for tens in "二三四五六" for ones in "一二三四五六七八九"
    ),
    "lettered list": "".join(
        f"{a}{b}. Pour the water out again.\n" for a in "ab" for b in string.ascii_lowercase
    ),
    "digits": "0." + "142857" * 200,
    "emoji": "🎉" * 900,
    "Thai": "ฉันจะลองอีกครั้งหนึ่ง" * 50,
    "long period": prose(5000, 7) * 4,
    "long period without tokens": _rng.randbytes(1500).hex() * 4,
    "grid rows": "0 1 0 0 1 0 1 1\n" * 400,
}
