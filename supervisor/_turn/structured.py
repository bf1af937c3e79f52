"""Asks for a provider's own structured output in a turn, and does without it where it is refused.

The model has the schema in its prompt and the answer is checked afterwards, so this only saves retries.
"""

import re

from msgspec.structs import replace

from supervisor._guard.keys import digest
from supervisor._turn.clock import loop_time
from supervisor._turn.routing import Endpoint, Router
from supervisor._wire.text import dumps
from supervisor._wire.types import Json, Request
from supervisor.detect._types import Finding
from supervisor.errors import ProviderError
from supervisor.messages import Message

_REFUSED_SECONDS = 3600.0
_ABOUT_THE_FORMAT = re.compile(r"schema|grammar|format|structured|mime.?type|guided|output_config", re.I)
_MAY_BE_A_REFUSAL = ("bad_request", "server", "unavailable")


class StructuredOutput:
    """On most servers a format rules out every tool call, without an error.

    So there a request with tools goes without one, unless it only corrects an answer, and needs no tools.
    `was_sent_back` says that the history ends with the rejection of the last of the `invalid_answers`.
    """

    def __init__(self, schema: Json, router: Router, *, invalid_answers: int, was_sent_back: bool) -> None:
        self._schema = schema
        self._digest = digest(dumps(schema).decode())
        self._router = router
        self._invalid_answers = invalid_answers
        # If a correction has just been tried in vain, the model may lack a fact, and need its tools.
        self._only_corrects = was_sent_back and invalid_answers % 2 == 1
        self._sent: tuple[str, bool] | None = None
        """The schema's digest and whether there were tools, if the latest request had a format."""
        self._refused: set[tuple[Endpoint, tuple[str, bool]]] = set()

    def added_to(self, request: Request, endpoint: Endpoint) -> Request:
        self._sent, provider, options = None, endpoint.provider, request.options
        if options.get("response_format", True) is None:  # The user has switched it off.
            return request
        if not (fields := provider._reply_format(self._schema, options)):
            return request
        has_tools = bool(request.tools or options.get("tools"))
        if (not has_tools or provider._formats_with_tools) and self._tries(endpoint, has_tools):
            return replace(request, options=options | fields)
        if has_tools and self._only_corrects and self._tries(endpoint, False):
            options = {key: value for key, value in options.items() if key != "tools"}
            return replace(request, tools=(), options=options | fields)
        return request

    def gives_up(self, endpoint: Endpoint, error: ProviderError, *, guessing: bool) -> bool:
        """Take a fault. Return whether the same provider is to be asked again, without the format."""
        is_named = error.kind in _MAY_BE_A_REFUSAL and _ABOUT_THE_FORMAT.search(str(error))
        if self._sent is None or not (is_named or (guessing and error.kind == "bad_request")):
            return False
        self._refused.add((endpoint, self._sent))
        said = f"a request for structured output failed, so it is sent again without that: {error}"
        self._router.report(endpoint, ProviderError(error.kind, said, status=error.status))
        return True

    def answered(self, endpoint: Endpoint) -> None:
        """Only now is it known that the format was at fault, so later turns can be spared the refusal."""
        health, now = self._router.health[endpoint], loop_time()
        kept = {form: until for form, until in health.no_format_until.items() if until > now}
        new = {form: now + _REFUSED_SECONDS for refuser, form in self._refused if refuser is endpoint}
        health.no_format_until = kept | new

    def standing(self, findings: list[Finding], reply: Message) -> list[Finding]:
        """Invalid answers have a limit of their own, and a halt for them says what is wrong."""
        if reply.tool_calls or not self._invalid_answers:
            return findings
        return [finding for finding in findings if finding.monitor not in ("signature", "progress")]

    def _tries(self, endpoint: Endpoint, has_tools: bool) -> bool:
        form = (self._digest, has_tools)
        until = self._router.health[endpoint].no_format_until.get(form)
        if (endpoint, form) not in self._refused and (until is None or until <= loop_time()):
            self._sent = form
        return self._sent is not None
