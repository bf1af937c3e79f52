"""A webhook's queue, against receivers that misbehave."""

import anyio
import pytest

from supervisor._config.webhooks import read_webhooks
from supervisor._telemetry import delivery
from supervisor._telemetry.delivery import Receiver
from tests.telemetry.kit import HANG

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(delivery, "BACKOFF", (0.001,) * len(delivery.BACKOFF))


async def deliver(inbox, bodies=(b"1",), **table):
    [webhook], warnings = read_webhooks([{"url": inbox.url, **table}]), []
    receiver = Receiver(webhook, warnings.append)
    for body in bodies:
        receiver.put(body)
    await receiver.flush(30)
    return {outcome: number for outcome, number in receiver.outcomes.items() if number}, warnings


@pytest.mark.parametrize(("status", "tries"), [(500, 6), (429, 6), (404, 1)])
async def test_only_passing_faults_are_retried_and_not_for_ever(receiver, status, tries):
    inbox = receiver(*[status] * tries, 204)
    outcomes, warnings = await deliver(inbox, [b"1", b"2"])
    assert (outcomes, inbox.messages) == ({"failed": 1, "delivered": 1}, [*[1] * tries, 2])
    assert warnings == [f"webhooks[0]: 1 of 2 messages not delivered: HTTP {status}"]


async def test_a_redirect_is_not_followed(receiver):
    elsewhere = receiver()
    outcomes, warnings = await deliver(receiver((307, {"location": elsewhere.url})))
    assert (outcomes, elsewhere.posts, "redirects" in warnings[0]) == ({"failed": 1}, [], True)


async def test_a_receiver_that_asks_for_a_wait_past_the_exit_is_left_alone(receiver):
    inbox = receiver((429, {"retry-after": "45"}), 200)
    assert ((await deliver(inbox))[0], len(inbox.posts)) == ({"failed": 1}, 1)


async def test_a_timeout_is_retried(receiver):
    assert await deliver(receiver(HANG, 200), timeout_seconds=0.3) == ({"delivered": 1}, [])


async def test_a_flush_cuts_a_backoff_short(receiver, monkeypatch):
    monkeypatch.setattr(delivery, "BACKOFF", (3600,))
    inbox = receiver(500, 200)
    queue = Receiver(*read_webhooks([{"url": inbox.url}]), pytest.fail)
    queue.put(b"1")
    try:
        with anyio.fail_after(60):
            while queue._fault is None:  # The backoff begins as the first try's fault is noted.
                await anyio.sleep(0.01)
    finally:
        await queue.flush(30)
    assert inbox.messages == [1, 1]


@pytest.mark.parametrize("limit", ["QUEUE_MESSAGES", "QUEUE_BYTES"])
async def test_a_full_queue_drops_its_oldest_and_says_so(receiver, monkeypatch, limit):
    monkeypatch.setattr(delivery, limit, 3)
    outcomes, warnings = await deliver(inbox := receiver(), [b"%d" % number for number in range(10)])
    assert (outcomes, inbox.messages) == ({"dropped": 7, "delivered": 3}, [7, 8, 9])
    assert ["its queue is full" in warning for warning in warnings] == [True, True]


async def test_a_password_in_the_address_is_sent_as_basic_authentication(receiver):
    inbox = receiver()
    await deliver(inbox, url=inbox.url.replace("//", "//ann:pw@"))
    assert inbox.posts[0].headers["authorization"] == "Basic YW5uOnB3"
