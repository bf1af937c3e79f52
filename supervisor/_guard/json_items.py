"""Tells JSON whose items are alike from JSON that is stuck within one value."""

from supervisor.detect._patterns import lazy_pattern

_START = lazy_pattern(r"(?m)^[ \t]*(?:```(?:json)?\s*)?[{\[]")
_STRING = lazy_pattern(r'"(?>[^"\\]++|\\.?)*+(?:"|\Z)')
_ONLY_JSON = lazy_pattern(r"(?>[\s{}\[\],:\d.eE+`-]++|true|false|null)*+[a-z]{0,4}")
_LONGEST_VALUE = 200


def is_between_items(text: str) -> bool:
    """Whether the text is JSON, perhaps unfinished, that has begun a new item within its last stretch."""
    if not (start := _START.search(text)):
        return False
    bare = _STRING.sub(lambda string: " " * len(string[0]), text[start.end() :])
    return "," in bare[-_LONGEST_VALUE:] and _ONLY_JSON.fullmatch(bare) is not None
