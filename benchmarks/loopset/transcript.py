"""An agent's run, written one step at a time in OpenAI's chat form."""

import json
from random import Random
from typing import Any

from benchmarks.loopset.language import Language

_REMARKS = ["Continuing.", "Let me try this.", "Next step.", "I'll see what this gives.", "On we go."]


class Run:
    """A run's habits are drawn once: whether the agent talks, and whether results carry changing noise."""

    def __init__(self, rng: Random, lang: Language) -> None:
        self.rng, self.lang = rng, lang
        self.messages: list[dict[str, Any]] = []
        self.turns = 0
        self.onset: int | None = None
        self._talks, self._noisy = rng.random() < 0.5, rng.random() < 0.4

    def user(self, text: str) -> None:
        self.messages.append({"role": "user", "content": text})

    def say(self, text: str) -> None:
        self.messages.append({"role": "assistant", "content": text})
        self.turns += 1

    def call(self, tool: str, result: str, /, **arguments: object) -> None:
        self.say(self.rng.choice(_REMARKS) if self._talks else "")
        name = f"call_{self.turns}"
        function = {"name": tool, "arguments": json.dumps(arguments, ensure_ascii=False)}
        self.messages[-1]["tool_calls"] = [{"id": name, "type": "function", "function": function}]
        if self._noisy:
            minute, second = divmod(self.turns * 7, 60)
            result += f"\n[2025-03-04T10:{minute:02}:{second:02}Z, took {self.rng.randint(20, 900)} ms]"
        self.messages.append({"role": "tool", "tool_call_id": name, "content": result})

    def stuck(self) -> range:
        """Mark the next turn as the first that adds nothing, and give the turns that are left."""
        self.onset = self.turns
        return range(self.rng.randint(10, 30))
