"""An HTTP error is a failure, also where a harness does not set `is_error`."""

from http import HTTPStatus

import pytest

from tests.detect_steps.driver import Run


@pytest.mark.parametrize("code", [400, 401, 403, 404, 405, 409, 410, 422, 429, 500, 502, 503, 504])
def test_a_count_that_is_only_mentioned_excuses_no_http_error(code):
    run = Run(task="The survey was sent out 60 times. Fetch its answers.")
    for _ in range(3):
        run.call("fetch", {"survey": "spring"}, f"HTTP/1.1 {code} {HTTPStatus(code).phrase}")
    assert run.strikes == [(2, "repeated_call")]
