"""Seeded texts, and a way to stream them."""

import json
import random
import string

from supervisor.detect.stream import StreamDetector

SENTENCE = "I should look at the settings once more before I go on. "


def prose(size, seed=0):
    rng = random.Random(seed)
    text = ""
    while len(text) < size:
        words = ("".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 9))) for _ in range(10))
        text += " ".join(words).capitalize() + ". "
    return text[:size]


def hanzi(size, seed=0):
    rng = random.Random(seed)
    return "".join("。" if i % 20 == 19 else chr(rng.randrange(0x4E00, 0x5A00)) for i in range(size))


def findings(text, chunk=4, **options):
    detector = StreamDetector(**options)
    return [f for i in range(0, len(text), chunk) if (f := detector.feed(text[i : i + chunk]))]


def stop(text, **options):
    return next((f for f in findings(text, **options) if f.severity == "stop"), None)


_rng = random.Random(1)
_CHORUS = "Row me home across the bay\nLanterns low and skies of grey\nHold the line and hold it long\n\n"
_CODE = "".join(
    f"def {prose(30, i).split()[1]}(x):\n    return run(x, '{prose(20, i)}')\n" for i in range(40)
)
_POOL = [prose(70, i) + "\n" for i in range(6)]

CLEAN = {
    "prose": prose(30_000),
    "table": "".join(f"| {i} | item {i} | {_rng.randrange(999)} | in stock |\n" for i in range(300)),
    "json": json.dumps([{"id": i, "name": f"user{i}", "active": True} for i in range(200)], indent=2),
    "csv": "".join(f"{i},sensor,{_rng.random():.3f},ok\n" for i in range(500)),
    "sparse grid": "\n".join(" ".join(_rng.choices("01", [30, 1], k=50)) for _ in range(50)),
    "empty grid": ("0 " * 29 + "0\n") * 30,
    "paths": "".join(f"- /srv/archive/exports/quarterly/north/report_{i}.csv\n" for i in range(200)),
    "shared prefix": "".join(f"- The board has agreed to pay for {prose(14, i)}\n" for i in range(200)),
    "chorus": "".join(prose(150, i) + "\n\n" + _CHORUS for i in range(5)) + _CHORUS * 2,
    "edit": f"Before:\n```\n{_CODE}```\nAfter:\n```\n{_CODE.replace('run', 'go', 1)}```\n",
    "revised essay": prose(12_000) + "\n\nRevised:\n\n" + prose(12_000),
    "escaped": json.dumps({"text": hanzi(5000)}),
}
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
    "grid rows": "0 1 0 0 1 0 1 1\n" * 400,
}
