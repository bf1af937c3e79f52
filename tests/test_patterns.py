"""Before Python 3.11.5, a group with a possessive quantifier can match text that it should not.

Debian 12 has 3.11.2. Write `(?>(?:...)*)`, which means the same. A possessive character or class is safe.
"""

import ast
import re
from pathlib import Path

import pytest

from supervisor.detect._calls import read_call
from supervisor.detect._results import read_result
from supervisor.messages import ToolCall

SOURCE = Path(__file__).parents[1] / "supervisor"
POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?:[*+?]|\{[\d,]+\})\+")


def possessive_groups(text):
    constants = (node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant))
    return [each for each in constants if isinstance(each, str) and POSSESSIVE_GROUP.search(each)]


def test_no_group_is_possessive():
    example = r"['(?:ab)*+', '(a|b){2,}+', '(?>(?:ab)*)', '[ab]++', r'\)++']"
    assert possessive_groups(example) == ["(?:ab)*+", "(a|b){2,}+"]
    assert [each for path in SOURCE.rglob("*.py") for each in possessive_groups(path.read_bytes())] == []


@pytest.mark.parametrize(
    ("text", "numbers"),
    [("The gap is 12.", (12,)), ("It took 1.5s.", (1.5,)), ("Step 3: 40-odd are left", (3, 40))],
)
def test_a_number_is_read_without_the_punctuation_after_it(text, numbers):
    assert read_result(text, False, read_call(ToolCall("", "look", "{}"))).numbers == numbers
