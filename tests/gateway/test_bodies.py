"""No request body gets a 500: each gets an answer, or a 4xx that names the field.

`MUTATED_BODIES` sets how many are sent for each pair of a client's and an upstream's API.
"""

import os
import random
import re
from collections import Counter

import pytest

from tests.gateway.kit import ANSWER, LOOP, ROUTES, asking, fetch, gateway
from tests.servers import APIS, Raw, Reply, serve
from tests.wire.mutations import ENDINGS, mutated, names_field, paths, valid, values_for

pytestmark = pytest.mark.anyio

CASES = int(os.environ.get("MUTATED_BODIES", "40"))
SIDE_ROUTES = {
    "openai": [],
    "anthropic": ["/v1/messages/count_tokens"],
    "responses": ["/v1/responses/input_tokens", "/v1/responses/compact"],
}
UNTRANSLATABLE = re.compile(
    r"cannot be translated for provider 'p0': \S|cannot hold an image|an image's data: URL"
    r"|^previous_response_id: no such"
)


def draw(rng, api, native):
    """Return a route, a body, and the paths at which that was mutated."""
    body = valid(
        api,
        ending=rng.choice(ENDINGS if native else ENDINGS[:2]),
        native=native and rng.random() < 0.5,
        ours=rng.random() < 0.3,
    )
    body |= {"model": "p0", "stream": rng.random() < 0.5}
    if rng.random() < 0.5:  # A structured reply is buffered.
        body = {key: body[key] for key in body if key not in ("response_format", "output_config", "text")}
    changed = []
    for _ in range(rng.choice((1, 1, 1, 2, 3))):
        changed.append(path := rng.choice(list(paths(body))))
        body = mutated(body, path, rng.choice(values_for(path)))
    return rng.choice([ROUTES[api]] * 5 + SIDE_ROUTES[api]), body, changed


def outcome(answer, changed):
    """Name what happened, or return None if it is not allowed to."""
    if answer.status == 200 and answer.headers["content-type"] == "text/event-stream":
        return None if b'"supervisor_error"' in answer.raw else "answered"
    if answer.status == 200:
        return "answered"
    if answer.status == 400:
        message = answer.json["error"]["message"]
        # A second mutation may have moved the first, or made its field one that is read.
        near = changed if len(changed) == 1 else [path[:1] for path in changed]
        if any(names_field(message, path) for path in near):
            return "refused"
        if UNTRANSLATABLE.search(message):
            return "untranslatable"
    return None


async def test_a_lone_surrogate_beside_a_number_that_json_lacks_is_answered(journal):
    async with serve(ANSWER) as server, gateway(journal, server.provider("openai")) as running:
        answer = await fetch(running, "openai", asking("openai", "Dog \ud83d", top_p=float("nan")))
    assert answer.status == 200
    assert server.requests[0].body["messages"][0]["content"] == "Dog \ufffd"
    assert server.requests[0].body["top_p"] is None


@pytest.mark.parametrize("upstream", APIS)
@pytest.mark.parametrize("api", APIS)
async def test_a_mutated_request_is_answered_or_refused_by_field(journal, api, upstream):
    loops = 0

    def reply(_):
        nonlocal loops
        loops -= 1
        return Reply(loop=LOOP, size=200) if loops >= 0 else Reply(ANSWER, size=200)

    outcomes, wrong = Counter(), []
    async with serve(reply) as server, gateway(journal, server.provider(upstream)) as running:
        server.checking = False
        server.routes = {route: Raw(200, {}) for routes in SIDE_ROUTES.values() for route in routes}
        for seed in range(CASES):
            rng = random.Random(f"{api} {upstream} {seed}")
            route, body, changed = draw(rng, api, api == upstream)
            loops = rng.randrange(2)
            headers = {"x-api-key": f"key-{seed}"} | rng.choice([{}, {"x-supervisor-run": f"job-{seed}"}])
            answer = await fetch(running, route, body, headers)
            outcomes[result := outcome(answer, changed)] += 1
            if result is None:
                wrong.append((seed, route, changed, answer.status, answer.raw[-200:]))
            server.requests.clear()
        runs = {event.run for event in running.of("run_started")}
        pages = Counter([(await fetch(running, f"/api/runs/{run}")).status for run in sorted(runs)])
    assert not wrong, "\n".join(map(str, wrong))
    assert set(pages) == {200}
    assert outcomes["answered"] > CASES / 10
    assert outcomes["refused"] > CASES / 10
    assert "abort" in running.actions
