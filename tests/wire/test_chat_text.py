"""A run of plain text is decoded by a quicker path, which must miss nothing that comes with the text."""

import pytest

from supervisor.errors import ProviderError
from supervisor.messages import Usage
from tests.wire.streams import decode, delta, sse

RUN = (delta(content="One "), delta(content="two "))
MORE = delta(content="three")


def test_usage_a_finish_and_reasoning_are_read_beside_text():
    usage = MORE | {"usage": {"prompt_tokens": 3, "completion_tokens": 4}}
    thought = delta(content="three", reasoning="Hm.")
    done = decode("openai", sse(*RUN, usage, *RUN, thought, *RUN, delta("length", content="three")))
    assert (done.message.text, done.message.reasoning) == ("One two three" * 3, "Hm.")
    assert (done.finish, done.usage) == ("length", Usage(3, 4))


@pytest.mark.parametrize(
    "chunk",
    [
        MORE | {"error": {"message": "No"}},
        MORE | {"object": "error"},
        {"choices": [{"delta": {"content": "three"}, "error": {"message": "No"}}]},
    ],
)
def test_an_error_is_read_beside_text(chunk):
    with pytest.raises(ProviderError):
        decode("openai", sse(*RUN, chunk, "[DONE]"))


def test_a_surrogate_pair_may_be_split_within_a_run_of_text():
    halves = delta(content="\ud83d"), delta(content="\ude00")
    assert decode("openai", sse(*RUN, *halves, *RUN, "[DONE]")).message.text == "One two 😀One two "
