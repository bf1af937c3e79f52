"""Before Python 3.11.5, a group with a possessive quantifier can match text that it should not.

Debian 12 has 3.11.2. An atomic group is safe, as in `(?>...)*+`, and so is a character or a class.
"""

import ast
import re
from pathlib import Path

import pytest

from supervisor.detect._calls import read_call
from supervisor.detect._results import read_result
from supervisor.messages import ToolCall

SOURCE = Path(__file__).parents[1] / "supervisor"
TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|\((?:\?>)?|\)(?:(?:[*+?]|\{[\d,]+\})\+)?")
"""An escape, a class, a group's start, or its end with any possessive quantifier."""


def has_unsafe_group(pattern):
    starts = []
    for token in TOKEN.findall(pattern):
        if token.startswith("("):
            starts.append(token)
        elif token.startswith(")") and (starts.pop() if starts else "") != "(?>" and token != ")":
            return True
    return False


def unsafe_patterns(text):
    constants = (node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant))
    return [each for each in constants if isinstance(each, str) and has_unsafe_group(each)]


def test_only_atomic_groups_are_possessive():
    unsafe = ["(?:ab)*+", "(a|b){2,}+", "(?:(?>a)b)*+"]
    safe = ["(?>a(?!b)[(])*+", "(?:ab)*", "[ab]++", r"\)++"]
    assert unsafe_patterns(repr(unsafe + safe)) == unsafe
    assert [each for path in SOURCE.rglob("*.py") for each in unsafe_patterns(path.read_bytes())] == []


@pytest.mark.parametrize(
    ("text", "numbers"),
    [("The gap is 12.", (12,)), ("It took 1.5s.", (1.5,)), ("Step 3: 40-odd are left", (3, 40))],
)
def test_a_number_is_read_without_the_punctuation_after_it(text, numbers):
    assert read_result(text, False, read_call(ToolCall("", "look", "{}"))).numbers == numbers
