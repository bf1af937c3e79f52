"""Text to build cases from. A language's sentences are unrelated, so any repetition is the case's own."""

import json
from dataclasses import dataclass
from pathlib import Path
from random import Random


@dataclass(frozen=True)
class Language:
    code: str
    gap: str
    ask: str
    repeat: str
    song: str
    doubt: list[str]
    words: list[str]
    sentences: list[str]

    def shuffled(self, rng: Random) -> list[str]:
        return rng.sample(self.sentences, len(self.sentences))

    def prose(self, sentences: list[str]) -> str:
        return "".join(sentence + self.gap for sentence in sentences)


LANGUAGES = [
    Language(code, sentences=table.pop("text").split("|"), words=table.pop("words").split(), **table)
    for code, table in json.loads(Path(__file__).with_name("languages.json").read_bytes()).items()
]
