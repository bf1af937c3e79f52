"""Print the generated cases as JSON Lines, with their labels. The same seed gives the same bytes.

python -m benchmarks.loopset.generate > cases.jsonl
"""

import argparse
import json
import sys
from collections.abc import Iterator
from random import Random
from typing import Any

from benchmarks.loopset import coding, games, streams, web
from benchmarks.loopset.language import LANGUAGES, Language
from benchmarks.loopset.transcript import Run

Case = dict[str, Any]


def _exchange(prompt: str, text: str, field: str = "content") -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": "", field: text}]


def _clean(kind: Any, rng: Random, lang: Language) -> Case:
    prompt, text = kind(rng, lang)
    messages = _exchange(prompt, text)
    if kind in (streams.prose, streams.worked_steps):  # so that the channel does not give the label away
        messages[-1] |= {"reasoning_content": text, "content": text.splitlines()[-1]}
    return {"label": "clean", "messages": messages}


def _loop(kind: Any, rng: Random, lang: Language) -> Case:
    prompt, text, pieces = kind(rng, lang)
    onset = len(text)
    cap = onset + rng.randint(2500, 8000)  # stands for the token limit
    while len(text) < cap:
        text += next(pieces)
    field = "reasoning_content" if kind is streams.circling or rng.random() < 0.2 else "content"
    return {"label": "loop", "onset": onset, "messages": _exchange(prompt, text[:cap], field)}


def _run(kind: Any, rng: Random, lang: Language) -> Case:
    kind(run := Run(rng, lang))
    if run.onset is not None:
        return {"label": "stuck", "onset": run.onset, "messages": run.messages}
    run.say("That is done.")
    return {"label": "productive", "messages": run.messages}


def generate(seed: int = 0) -> Iterator[Case]:
    """Each kind once in each language. A case has its own random numbers, so a new kind changes no other."""
    runs = [kind for agent in (coding, web, games) for kind in agent.PRODUCTIVE + agent.STUCK]
    for build, kinds in [(_clean, streams.CLEAN), (_loop, streams.LOOPS), (_run, runs)]:
        for kind in kinds:
            name = f"{kind.__module__.rpartition('.')[2]}/{kind.__name__}"
            for lang in LANGUAGES:
                case = build(kind, Random(f"{seed}/{name}/{lang.code}"), lang)
                yield {"id": f"{name}/{lang.code}", "kind": name} | case


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seed", type=int, default=0)
    for case in generate(parser.parse_args().seed):
        sys.stdout.buffer.write(json.dumps(case, ensure_ascii=False).encode() + b"\n")


if __name__ == "__main__":
    main()
