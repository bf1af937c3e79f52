"""Texts that say whose they are, and the facts by which a message is recognised on a run's page."""

import re

_TAG = re.compile(r"@([a-z]+)@")
_SENTENCE = re.compile(r"@[a-z]+@[a-z ]+\.")
_NOTE = re.compile(r"\(Note [0-9a-f]+: .*\)")


def sentence(rng, tag):
    """A text that no one has written before. It has no digits, since the monitors mask those."""

    def word():
        return "".join(rng.choice("bdfgklmnprstvz") + rng.choice("aeiou") for _ in range(rng.randint(2, 3)))

    return f"@{tag}@ {' '.join(word() for _ in range(6))}."


def tags_in(text):
    return set(_TAG.findall(text))


def notes_in(value):
    """Every note in a JSON value."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        return [note for member in members for note in notes_in(member)]
    return _NOTE.findall(value) if isinstance(value, str) else []


def fact(kind, text, call_id=None):
    """`kind` is a role, or `call`. A stuck model's calls and results differ only in their ids."""
    return " ".join(filter(None, (kind, call_id, text)))


def facts_of(message):
    """The facts and notes of one message on a page."""
    facts = notes_in([message["text"], message["notes"]])
    if not message["by_supervisor"]:
        texts = _SENTENCE.findall(message["text"])
        facts += (fact(message["role"], text, message["call_id"]) for text in texts)
    for call in message["calls"]:
        facts += (fact("call", text, call["id"]) for text in _SENTENCE.findall(call["arguments"]))
    return facts
