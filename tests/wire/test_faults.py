import json

import pytest

from supervisor._wire.faults import response_fault, stream_fault


def fault(status, error, headers=()):
    return response_fault(status, dict(headers), json.dumps({"error": error}).encode(), now=0)


@pytest.mark.parametrize(
    ("status", "error", "kind"),
    [
        (429, {"code": "rate_limit_exceeded", "message": "Input token count per minute"}, "rate_limit"),
        (429, {"code": "slow_down"}, "rate_limit"),
        (429, {"type": "insufficient_quota"}, "quota"),
        (429, {"code": "credit_balance_exhausted"}, "quota"),
        (429, {"code": "project_spend_limit_exceeded"}, "quota"),
        (429, {"code": "organization_usage_limit_exceeded"}, "quota"),
        (429, {"details": {"error_code": "enforced_spend_limit_reached"}}, "quota"),
        (400, {"message": "You have reached your specified workspace API usage limits."}, "quota"),
        (400, {"message": "Your credit balance is too low"}, "quota"),
        (402, {}, "quota"),
        *((status, {}, "server") for status in (408, 409, 500, 502, 503, 529)),
        (400, {"code": "context_length_exceeded"}, "context_overflow"),
        (400, {"message": "prompt is too long: 9 tokens"}, "context_overflow"),
        (400, {"message": "This model's maximum context length is 8"}, "context_overflow"),
        (400, {"type": "exceed_context_size_error"}, "context_overflow"),
        (400, {"message": "The input token count (9) exceeds"}, "context_overflow"),
        (413, {}, "context_overflow"),
        (401, {}, "auth"),
        (403, {}, "auth"),
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, "auth"),
        (404, "model not found", "unavailable"),
        (400, {"message": "temperature is not supported"}, "bad_request"),
        (422, {}, "bad_request"),
        (403, {"message": "This model requires moderation"}, "bad_request"),
        (500, {"message": "Jinja Exception: System message must be first"}, "bad_request"),
    ],
)
def test_each_error_has_its_kind(status, error, kind):
    error = fault(status, error)
    assert (error.kind, error.status, error.retry_after) == (kind, status, None)


def test_a_402_with_a_wait_is_a_rate_limit():
    error = fault(402, {}, {"Retry-After": "3"})
    assert (error.kind, error.retry_after) == ("rate_limit", 3)


@pytest.mark.parametrize(
    ("period", "kind", "wait"), [("PerMinute", "rate_limit", 7.5), ("PerDay", "quota", None)]
)
def test_geminis_quotas_differ_only_in_their_id(period, kind, wait):
    details = [{"violations": [{"quotaId": f"Requests{period}PerProject"}]}, {"retryDelay": "7.5s"}]
    body = json.dumps([{"error": {"message": "You exceeded your current quota", "details": details}}])
    error = response_fault(429, {}, body.encode(), now=0)
    assert (error.kind, error.retry_after, str(error)) == (
        kind,
        wait,
        "HTTP 429: You exceeded your current quota",
    )


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"Retry-After": "1.5"}, 1.5),
        ({"Retry-After": "9", "retry-after-ms": "250"}, 0.25),
        ({"Retry-After": "Thu, 01 Jan 1970 00:01:00 GMT"}, 60),
        ({"Retry-After": "Thu, 01 Jan 1970 00:01:00 GMT", "Date": "Thu, 01 Jan 1970 00:00:50 GMT"}, 10),
        ({"Retry-After": "-4"}, 0),
        *(({"Retry-After": value}, None) for value in ("soon", "nan", "inf", "")),
    ],
)
def test_retry_after_is_read_in_every_form(headers, wait):
    assert fault(429, {}, headers).retry_after == wait


@pytest.mark.parametrize(("status", "kind"), [(429, "quota"), (500, "bad_request")])
def test_a_server_may_forbid_a_retry(status, kind):
    assert fault(status, {}, {"x-should-retry": "false"}).kind == kind


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (b"<html><title>Bad Gateway</title><p>...", "HTTP 502: an HTML page titled 'Bad Gateway'"),
        (b"no upstream \xff", "HTTP 502: no upstream \ufffd"),
        (b'{"detail": "Not here"}', "HTTP 502: Not here"),
        (b"", "HTTP 502"),
    ],
)
def test_any_body_gives_a_readable_message(body, said):
    assert str(response_fault(502, {}, body, now=0)) == said


@pytest.mark.parametrize(
    ("error", "kind", "status"),
    [
        ({"type": "overloaded_error"}, "server", 529),
        ({"type": "rate_limit_error"}, "rate_limit", 429),
        ({"code": 429}, "rate_limit", 429),
        ({"code": 400, "message": "maximum context length"}, "context_overflow", 400),
        ({"type": "insufficient_quota"}, "quota", None),
        ("It broke", "server", None),
    ],
)
def test_an_error_inside_a_200_is_classified_too(error, kind, status):
    error = stream_fault({"error": error})
    assert (error.kind, error.status) == (kind, status)
