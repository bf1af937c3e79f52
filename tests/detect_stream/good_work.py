"""Seeded examples of work that repeats itself for good reasons."""

import base64
import calendar
import json
import random
from itertools import product

from tests.detect_stream.texts import hanzi, prose, words

_rng = random.Random(1)
_CHORUS = "Row me home across the bay\nLanterns low and skies of grey\nHold the line and hold it long\n\n"
_NAMES = words(400)
_CODE = "".join(f"def {_NAMES[i]}(x):\n    return run(x, '{prose(20, i)}')\n" for i in range(40))
_CYRILLIC, _ARABIC, _DEVANAGARI, _THAI = (
    "".join(map(chr, range(first, first + 26))) for first in (0x430, 0x628, 0x915, 0xE01)
)


def _fence(code):
    return f"```\n{code}\n```\n"


def _lines(template, count):
    """`template` with {i} counting, {n} and {m} random numbers, and {a} and {b} words."""
    return "".join(
        template.format(i=i, n=_rng.randrange(999), m=_rng.randrange(99), a=_NAMES[i], b=_NAMES[-i])
        for i in range(1, count + 1)
    )


def _hanoi(discs, start="1", end="3", spare="2"):
    if not discs:
        return ""
    move = f"Carry disc {discs} from post {start} over to post {end}\n"
    return _hanoi(discs - 1, start, spare, end) + move + _hanoi(discs - 1, spare, end, start)


def _boards(size, empty, marks, gap):
    cells, text = [empty] * size**2, ""
    for move, cell in enumerate(_rng.sample(range(size**2), min(30, size**2))):
        cells[cell] = marks[move % 2]
        rows = (gap.join(cells[at : at + size]) for at in range(0, size**2, size))
        text += f"After move {move + 1}:\n" + "\n".join(rows) + "\n\n"
    return text


def _tune():
    bars = [
        "".join(_rng.choices("ABcdefg", k=4)) + " " + "".join(_rng.choices("GABcd", k=4)) for _ in range(9)
    ]
    parts = ["|".join(_rng.choices(bars, k=8)) + "|\n" for _ in range(4)]
    return "M:4/4\nL:1/8\nK:G\n" + "".join(part * 2 for part in parts) * 2


def _tab():
    frets = ["---", "---", "---", "---", "-0-", "-2-", "-3-"]
    return "".join(f"{name}|{''.join(_rng.choices(frets, k=24))}|\n" for name in "eBGDAE") + "\n"


_FIZZ = ("Fizz" * (i % 3 == 0) + "Buzz" * (i % 5 == 0) or str(i) for i in range(1, 301))
_BOX = "+" + "-" * 78 + "+\n" + ("|" + " " * 78 + "|\n") * 20 + "+" + "-" * 78 + "+\n"
_TEST = (
    "def test_{a}():\n    client = make_client(timeout=None)\n    reply = client.get('/{b}')\n"
    "    assert reply.status_code == 200\n    assert reply.headers['type'] == 'application/json'\n\n\n"
)

GOOD_WORK = {
    "prose": prose(30_000),
    "prose without spaces": hanzi(10_000),
    "revised essay": prose(12_000) + "\n\nRevised:\n\n" + prose(12_000),
    "table": _lines("| {i} | item {i} | {n} | in stock |\n", 300),
    "table of ticks": "".join(f"| {a} | {' | '.join(_rng.choices('✓✗', [9, 1], k=8))} |\n" for a in _NAMES),
    "truth table": "".join(
        f"| {' | '.join(row)} | False |\n" for row in product(["True", "False"], repeat=7)
    ),
    "json": json.dumps([{"id": i, "name": f"user{i}", "active": True} for i in range(200)], indent=2),
    "json on one line": json.dumps([{"name": a, "role": "member", "tags": [], "note": None} for a in _NAMES]),
    "escaped json": json.dumps({"text": hanzi(5000)}),
    "yaml": _lines("- name: {a}\n  image: registry/base\n  restart: always\n  replicas: {m}\n", 150),
    "xml": _lines("<item>\n  <id>{i}</id>\n  <state>open</state>\n  <owner>{a}</owner>\n</item>\n", 150),
    "html options": _lines('<option value="{i}">{i}</option>\n', 120),
    "csv": _lines("{i},sensor,0.{n},ok\n", 390),
    "csv in Russian": _lines("{i};датчик;{n};исправен\n", 390),
    "sql": _lines("INSERT INTO seats (id, hall, taken) VALUES ({i}, 'main', FALSE);\n", 200),
    "log": _lines("2031-04-02 10:{m:02}:07 INFO worker: heartbeat accepted after {n} ms\n", 300),
    "log without times": _lines("Epoch {i}/120 - loss: 0.{n} - accuracy: 0.{m}\n", 120),
    "test report": _lines("tests/test_api.py::test_{a} PASSED\n", 300),
    "subtitles": _lines("{i}\n00:{m:02}:01,000 --> 00:{m:02}:04,000\n{a} {b}\n\n", 200),
    "paths": _lines("- /srv/archive/exports/quarterly/north/report_{i}.csv\n", 200),
    "calendar": calendar.TextCalendar().formatyear(2031, m=1),
    "fizzbuzz": "\n".join(_FIZZ),
    "times tables": "".join(f"{a} x {b} = {a * b}\n" for a, b in product(range(1, 13), repeat=2)),
    "primes": ", ".join(str(n) for n in range(2, 4000) if all(n % d for d in range(2, int(n**0.5) + 1))),
    "schedule": "".join(f"In month {i} you will have saved ${150 * i} in all.\n" for i in range(1, 25)),
    "towers of Hanoi": _hanoi(10),
    "shared prefix": _lines("- The board has agreed to pay for {a} {b}\n", 200),
    "long shared prefix": _lines("- " + prose(150) + " {a} {b}\n", 100),
    "shared prefix in Chinese": "".join(
        f"- 委员会已经同意在下一个财政年度支付{hanzi(6, i)}\n" for i in range(150)
    ),
    "shared prefix in Arabic": "".join(f"- وافق المجلس على دفع تكاليف {a}\n" for a in words(150, 1, _ARABIC)),
    "chorus": "".join(prose(150, i) + "\n\n" + _CHORUS for i in range(5)) + _CHORUS * 2,
    "chorus in Japanese": "".join(f"{hanzi(60, i)}\n\n{hanzi(70, 9)}\n\n" for i in range(4)) + hanzi(70, 9),
    "cumulative rhyme": "\n".join("".join(prose(35, j) + "\n" for j in range(i, -1, -1)) for i in range(12)),
    "translations": "".join(
        f"English: {prose(50, i)}\n"
        + "".join(f"{name}: {' '.join(words(7, i, letters))}\n" for name, letters in scripts)
        for scripts in [
            [("Русский", _CYRILLIC), ("العربية", _ARABIC), ("हिन्दी", _DEVANAGARI), ("ไทย", _THAI)]
        ]
        for i in range(60)
    ),
    "a letter to each of five": "".join(f"Dear {a},\n\n{prose(450)}\n\nYours, Kim\n\n" for a in _NAMES[:5]),
    "edit": f"Before:\n{_fence(_CODE)}After:\n{_fence(_CODE.replace('run', 'go', 1))}",
    "three versions of a file": "".join(_fence(_CODE.replace("run", "go", i)) for i in (0, 1, 2)),
    "unit tests": _fence(_lines(_TEST, 80)),
    "numbered unit tests": _fence(_lines("def test_case_{i}():\n    assert price({n}) == {m}\n\n\n", 120)),
    "constants": _fence(_lines("#define GPIO_PIN_{i} (1UL << {i})\n", 63)),
    "switch": _fence(_lines("    case {i}:\n        return handle_{a}(request, response);\n", 150)),
    "css": _fence(_lines(".margin-{i} {{\n  margin: {i}px;\n}}\n", 100)),
    "minified code": _lines("function {a}(e,t){{return e&&e.__esModule?e:{{default:t.{b}}}}}", 300),
    "zeroed array": _fence("static char table[] = {\n" + ("    " + "0x00, " * 16 + "\n") * 16 + "};"),
    "base64": base64.b64encode(_rng.randbytes(15_000)).decode(),
    "base64 with padding": base64.b64encode(_rng.randbytes(900) + bytes(512) + _rng.randbytes(900)).decode(),
    "hex dump": "".join(f"{16 * i:08x}: {'0000 ' * 8} ................\n" for i in range(64)),
    "dna": "".join(_rng.choices("ACGT", k=10_000)),
    "svg path": '<path d="M0 0' + _lines(" C{n}.{m} {m}.5 {m} {n} {n}.2 {m}", 390) + '"/>',
    "svg ruler": _lines('<line x1="{i}0" y1="0" x2="{i}0" y2="400" stroke="#ccc"/>\n', 100),
    "sheet music": _tune(),
    "guitar tablature": "".join(_tab() for _ in range(12)),
    "chords": "".join(f"{part}:\n" + "| Am | F | C | G |\n" * 8 for part in ("Verse", "Chorus", "Bridge")),
    "box": _fence(_BOX),
    "pyramid": _fence("".join(" " * (40 - i) + "*" * (2 * i + 1) + "\n" for i in range(40))),
    "dividers": "".join(f"{'=' * 120}\n{prose(60, i)}\n{'=' * 120}\n" for i in range(30)),
    "sparse grid": "\n".join(" ".join(_rng.choices("01", [30, 1], k=50)) for _ in range(50)),
    "empty grid": ("0 " * 29 + "0\n") * 30,
    "tile map": json.dumps([[1] * 24, *[[1, *[0] * 22, 1]] * 18, [1] * 24]),
    "go boards": _boards(19, ".", "XO", " "),
    "emoji boards": _boards(8, "⬜", "🔴🟡", ""),
    "boards of letters": _boards(15, "o", "BW", ""),
}
