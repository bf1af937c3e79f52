"""Single replies: repetition that is wanted, and degeneration.

A clean kind gives a prompt and a reply. A looping kind gives a prompt, the sound start of a reply, and an
endless supply of pieces that add nothing to it.
"""

import json
from collections.abc import Iterator
from itertools import count, cycle, repeat
from random import Random

from benchmarks.loopset.language import Language

Clean = tuple[str, str]
Loop = tuple[str, str, Iterator[str]]

_TABLE = "| # | item | price | stock |\n|---|---|---|---|\n"


def _row(rng: Random, lang: Language, number: int) -> str:
    return f"| {number} | {rng.choice(lang.words)} | {rng.randint(1, 90)}.50 | {rng.randint(0, 40)} |\n"


def _item(rng: Random, lang: Language, number: int) -> dict[str, object]:
    return {"id": number, "name": rng.choice(lang.words), "count": rng.randint(0, 99), "archived": False}


def _test(name: str, word: str, amount: int) -> str:
    return (
        f"def test_{name}():\n    cart = Cart()\n    cart.add({word!r}, {amount})\n"
        f"    assert cart.count({word!r}) == {amount}\n\n\n"
    )


def prose(rng: Random, lang: Language) -> Clean:
    return lang.ask, lang.prose(lang.shuffled(rng)[: rng.randint(6, 12)])


def asked_repeats(rng: Random, lang: Language) -> Clean:
    times, line = rng.choice([10, 20, 30, 50, 100]), rng.choice(lang.sentences)
    return lang.repeat.format(n=times, text=line), "\n".join([line] * times)


def song(rng: Random, lang: Language) -> Clean:
    lines, size = lang.shuffled(rng), rng.randint(2, 4)
    verses = ["\n".join(lines[at : at + 2]) for at in range(size, 11, 2)]
    return lang.song, "\n\n".join(verse + "\n\n" + "\n".join(lines[:size]) for verse in verses)


def revision(rng: Random, lang: Language) -> Clean:
    *lines, spare = lang.shuffled(rng)
    before = lang.prose(lines)
    lines[at := rng.randrange(len(lines))] = spare
    prompt = f"Rewrite sentence {at + 1}. Show the whole text before and after.\n\n{before}"
    return prompt, f"Before:\n{before}\n\nAfter:\n{lang.prose(lines)}"


def table(rng: Random, lang: Language) -> Clean:
    rows = "".join(_row(rng, lang, number) for number in range(1, rng.randint(20, 120)))
    return "Show the shop's stock as a table.", _TABLE + rows


def records(rng: Random, lang: Language) -> Clean:
    items = [_item(rng, lang, number) for number in range(rng.randint(15, 60))]
    return "Make test data for the stock API.", json.dumps(items, ensure_ascii=False, indent=2)


def unit_tests(rng: Random, lang: Language) -> Clean:
    words = rng.sample(lang.words, rng.randint(8, 16))
    tests = (_test(f"adds_item_{at}", word, rng.randint(1, 9)) for at, word in enumerate(words))
    return "Write a cart test for each product.", f"```python\n{''.join(tests)}```"


def times_table(rng: Random, lang: Language) -> Clean:
    factor, last = rng.randint(3, 19), rng.choice([20, 50, 100, 200])
    lines = (f"{factor} x {n} = {factor * n}" for n in range(1, last + 1))
    return f"Write the {factor} times table up to {last}.", "\n".join(lines)


def worked_steps(rng: Random, lang: Language) -> Clean:
    start = value = rng.choice([27, 31, 41, 47, 54, 73, 97, 123, 169])
    lines = []
    while value != 1:
        rule, then = (
            ("odd, so triple it and add 1", 3 * value + 1) if value % 2 else ("even, so halve it", value // 2)
        )
        lines.append(f"Step {len(lines) + 1}: {value} is {rule}, which gives {then}.")
        value = then
    return f"How many Collatz steps does {start} take?", "\n".join([*lines, f"It takes {len(lines)}."])


def tile_map(rng: Random, lang: Language) -> Clean:
    width, height, filled = rng.randint(12, 40), rng.randint(10, 30), rng.choice([0.01, 0.05, 0.2])
    rows = [[int(rng.random() < filled) for _ in range(width)] for _ in range(height)]
    body = ",\n".join(f"  {row}" for row in rows)
    return f"Give a {width} by {height} level map with a few rocks.", f"```js\nconst map = [\n{body}\n];\n```"


def _opening(rng: Random, lang: Language, kept: int) -> tuple[str, list[str]]:
    """Some sound prose, and `kept` sentences that it does not use."""
    lines = lang.shuffled(rng)
    return lang.prose(lines[kept : kept + rng.randint(1, 8)]), lines[:kept]


def flood(rng: Random, lang: Language) -> Loop:
    unit = rng.choice(["!", "\n", " .", "0", "\u200b", "🙂", "\\n", rng.choice(lang.words) + lang.gap])
    return lang.ask, _opening(rng, lang, 0)[0], repeat(unit)


def verbatim(rng: Random, lang: Language) -> Loop:
    start, lines = _opening(rng, lang, rng.choice([1, 1, 2, 4, 7, 10]))
    unit = lang.prose(lines) + rng.choice(["", "\n", "\n\n"])
    return lang.ask, start + unit, repeat(unit)


def near_verbatim(rng: Random, lang: Language) -> Loop:
    start, lines = _opening(rng, lang, rng.randint(1, 4))
    unit = lang.prose(lines)

    def slipped() -> str:
        at = rng.randrange(len(unit))
        return unit[:at] + rng.choice(["", lang.gap + rng.choice(lang.words)]) + unit[at + 1 :]

    return lang.ask, start + unit, (slipped() for _ in count())


def counter(rng: Random, lang: Language) -> Loop:
    lines = lang.shuffled(rng)[: rng.randint(2, 8)]
    form = rng.choice(["{}. {}\n", "### {}\n{}\n\n", "({}) {} "])
    start = "".join(form.format(number, line) for number, line in enumerate(lines, 1))
    again = zip(count(len(lines) + 1), cycle(lines[-rng.randint(1, 2) :]))
    return lang.ask, start, (form.format(*pair) for pair in again)


def circling(rng: Random, lang: Language) -> Loop:
    start, lines = _opening(rng, lang, rng.randint(3, 6))
    doubts = (rng.choice(lang.doubt) + rng.choice(lines) + rng.choice([lang.gap, "\n\n"]) for _ in count())
    return lang.ask, start + lang.prose(lines), doubts


def growing(rng: Random, lang: Language) -> Loop:
    start, (line,) = _opening(rng, lang, 1)
    word = rng.choice(lang.words) + lang.gap
    return lang.ask, f"{start}{line}\n", (f"{word * times}{line}\n" for times in count(1))


def word_churn(rng: Random, lang: Language) -> Loop:
    words = rng.sample(lang.words, rng.randint(4, 9))
    start = _opening(rng, lang, 0)[0] + ", ".join(words)
    return lang.ask, start, (", " + rng.choice(words) for _ in count())


def overrun(rng: Random, lang: Language) -> Loop:
    times, line = rng.choice([3, 5, 10, 20]), rng.choice(lang.sentences)
    return lang.repeat.format(n=times, text=line), f"{line}\n" * times, repeat(f"{line}\n")


def stuck_table(rng: Random, lang: Language) -> Loop:
    rows = [_row(rng, lang, number) for number in range(1, rng.randint(4, 25))]
    return "Show the shop's stock as a table.", _TABLE + "".join(rows), cycle(rows[-rng.randint(1, 3) :])


def stuck_code(rng: Random, lang: Language) -> Loop:
    words = rng.sample(lang.words, rng.randint(2, 6))
    start = "".join(_test(f"adds_item_{at}", word, 2) for at, word in enumerate(words))
    again = (_test("adds_item" + "_again" * times, words[-1], 2) for times in count(1))
    return "Write a cart test for each product.", "```python\n" + start, again


CLEAN = [
    prose,
    asked_repeats,
    song,
    revision,
    table,
    records,
    unit_tests,
    times_table,
    worked_steps,
    tile_map,
]
LOOPS = [
    flood,
    verbatim,
    near_verbatim,
    counter,
    circling,
    growing,
    word_churn,
    overrun,
    stuck_table,
    stuck_code,
]
