"""One response to one client, made from the attempts of a turn.

A provider in the client's own API has its events and HTTP errors passed on as they were sent. An error inside
a stream keeps its message, but is written in the gateway's own form.
"""

import asyncio
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence

from supervisor._guard import markers
from supervisor._turn.copies import CopyWatch
from supervisor._wire.served import Api, Incoming, Renderer
from supervisor._wire.text import loads
from supervisor._wire.thinking import open_tag
from supervisor._wire.types import Chunk, Delta, Done, Json, SseEvent
from supervisor.messages import Channel, Item, Marker, Message, Reasoning, Retraction, Text


class Upstream:
    """One attempt's response as it was sent. It is a `Tap`."""

    def __init__(self, relay: "Relay", provider: str, model: str, native: bool) -> None:
        self._relay: Relay = weakref.proxy(relay)  # A cycle would keep the request until a collection.
        self.provider, self.model, self.native = provider, model, native
        self.began = time.monotonic()
        self.status: int | None = None
        self.headers: Mapping[str, str] = {}
        self.body: bytes | None = None
        self.events: deque[SseEvent] = deque()
        self.tapped = False
        self.continues = False
        """It is the rest of a reply, so its events are not the reply's, and the text is written anew."""
        self.renderer: Renderer | None = None
        self.marks: deque[tuple[int, int, int]] = deque()
        """For each event with text: its number, and how much text and reasoning there is with it."""
        self.taken = self.text = self.reasoning = 0
        """How many events have left `events`, and how much the stream monitor has released."""
        self.sent_text = self.sent_reasoning = 0
        """How much of the reply the client has been sent."""
        self._count = self._text = self._reasoning = 0
        self.body_events = self.body_chars = 0
        """How many events came before the first call or the finish reason, and how much text they held."""
        self._held = False

    def opened(self, status: int, headers: Mapping[str, str]) -> None:
        self.status, self.headers = status, headers
        if status < 300:
            self._relay.keep_alive()

    def event(self, event: SseEvent, chunks: Sequence[Chunk], finished: bool) -> None:
        if self.continues:
            return
        self.tapped = True
        self.events.append(event)
        self._count += 1
        before = self._text + self._reasoning
        for chunk in chunks:
            if not isinstance(chunk, Delta) or chunk.channel == "arguments":
                self._held = True  # A call, and all that follows it, waits for the turn to pass.
            elif chunk.channel == "text":
                self._text += len(chunk.text)
            else:
                self._reasoning += len(chunk.text)
        if not (self._held or finished):
            self.body_events, self.body_chars = self._count, self._text
            if self._text + self._reasoning > before:
                self.marks.append((self._count, self._text, self._reasoning))

    def whole(self, body: bytes) -> None:
        if not (self.continues and (self.status or 0) < 300):
            self.body = body

    def within(self, reply: Message) -> tuple[int, int]:
        """Return `body_events` and `body_chars`, less any events that go past the end of this reply."""
        text, reasoning = len(reply.text), len(reply.reasoning)
        if self.body_chars <= text and not (self.marks and self.marks[-1][2] > reasoning):
            return self.body_events, self.body_chars
        fitting = [mark[:2] for mark in self.marks if mark[1] <= text and mark[2] <= reasoning]
        return fitting[-1] if fitting else (self.taken, self.sent_text)


class Relay:
    """An upstream in the client's own API has its events passed on; any other's reply is written anew.

    A relay that is not `live` sends nothing of an attempt until its turn has been committed.
    """

    def __init__(self, api: Api, request: Incoming, live: bool, keep_alive_seconds: float) -> None:
        self._api, self._request, self._live = api, request, live
        self._splicer = api.splicer(request)
        self._sent: list[SseEvent] = []
        self._marker: Marker | None = None
        self._seam = False
        """Whether a marker must be sent before this attempt's first event."""
        self._keep_alive_seconds = keep_alive_seconds
        self._timer: asyncio.TimerHandle | None = None
        self._sent_at_tick = 0
        self._woken = asyncio.Event()
        self.upstream = Upstream(self, "", "", False)
        self.upstreams: dict[str, Upstream] = {}
        """Each provider's last response."""
        self.repeats = False
        """The reply is a duplicate that was let through."""
        self._shortened = False
        self._copies: CopyWatch | None = None
        self.out: list[bytes] = []
        self.shortcut: Callable[[bytes], bool] | None = None
        """Sends bytes at once, if it can, so that no one need be woken to take them from `out`."""
        self.begun = self.over = False

    def begin(self, provider: str, model: str, *, native: bool, signing: bool, continues: bool) -> Upstream:
        """`continues` says that the attempt goes on with the last one's reply."""
        last = self.upstream
        self.upstream = self.upstreams[provider] = Upstream(self, provider, model, native)
        self._splicer.signing, self._copies = signing, None
        self.upstream.continues = continues
        looped = self._marker is not None and self._marker.reason == "loop"
        if continues and (last.sent_text or last.sent_reasoning):
            self._go_on_from(last)
        elif not continues:
            self._seam = self._live and (bool(self._sent) or looped)
            self._marker = self._marker if self._seam else None
        return self.upstream

    def hold_copies(self) -> None:
        """Send none of this attempt's text that may be the start of a loop, since no marker can follow it."""
        self._copies = CopyWatch() if self._live else None

    @property
    def has_sent(self) -> bool:
        return bool(self._sent)

    def sent(self, channel: Channel) -> int:
        return self.upstream.sent_text if channel == "text" else self.upstream.sent_reasoning

    def release(self, item: Item | Message) -> None:
        upstream = self.upstream
        if self._copies and type(item) is Text and not (item := Text(self._copies.feed(item.text))).text:
            return
        if not isinstance(item, (Text, Reasoning)):
            if isinstance(item, Marker) and item.provider:
                self._marker = item
            elif isinstance(item, Retraction) and self._live:
                upstream.sent_text -= min(item.chars, upstream.sent_text)
            self.repeats = self.repeats or item is markers.REPEAT
        elif not upstream.tapped:
            upstream.events += self._renderer().piece(
                "text" if type(item) is Text else "reasoning", item.text
            )
            if self._live:
                self._forward(len(upstream.events))
                if type(item) is Text:
                    upstream.sent_text += len(item.text)
                else:
                    upstream.sent_reasoning += len(item.text)
        elif self._live:
            if type(item) is Text:
                upstream.text += len(item.text)
            else:
                upstream.reasoning += len(item.text)
            marks, through = upstream.marks, upstream.taken
            while marks and marks[0][1] <= upstream.text and marks[0][2] <= upstream.reasoning:
                through, upstream.sent_text, upstream.sent_reasoning = marks.popleft()
            if through > upstream.taken:
                self._forward(through - upstream.taken)

    def conclude(self, done: Done, *, shortened: bool) -> list[bytes]:
        """Return the rest of the stream, which is to be sent only once the turn is in the journal.

        The upstream's own ending is replaced if the reply was `shortened`, or if it needs a marker.
        """
        upstream, pending, request = self.upstream, self.out, self._request
        self.out = []
        marker = (
            f"\n\n{markers.REPEAT.text}" if self.repeats and request.stream and not request.structured else ""
        )
        self._shortened = shortened
        new_ending = upstream.tapped and bool(shortened or marker)
        text = marker
        if new_ending:
            events, chars = upstream.within(done.message)
            self._forward(events - upstream.taken, wake=False)
            upstream.events.clear()
            self._cut()
            text = done.message.text[chars:] + marker
        elif not upstream.tapped and (shortened or self._copies):
            if not self._live:  # What was written so far may be more than the reply has.
                upstream.renderer, reasoning = None, done.message.reasoning
                upstream.events = deque(self._renderer().piece("reasoning", reasoning) if reasoning else ())
            text = done.message.text[upstream.sent_text :] + marker
        if new_ending or not upstream.tapped:
            upstream.events += self._renderer().piece("text", text) if text else ()
            upstream.events += self._renderer().end(done)
        self._forward(len(upstream.events), wake=False)
        self._send(*self._splicer.close(self._sent))
        rest, self.out = self.out, pending
        return rest

    def whole(self) -> Json:
        """The response as one object, after `conclude`."""
        upstream = self.upstream
        altered = self._splicer.signing or self._shortened
        if upstream.native and upstream.body and not (altered or self._request.stream):
            reply: Json = loads(upstream.body)
            return reply
        return self._api.assemble(self._sent)

    def fail(self, error: Json) -> None:
        """End a stream that has begun, with an error from `Api.error`."""
        self.end(map(self._api.frame, self._splicer.fail(self._sent, error)))

    def end(self, rest: Iterable[bytes] = ()) -> None:
        self.out += rest
        self.over = True
        if self._timer:
            self._timer.cancel()
        self._wake()

    def keep_alive(self) -> None:
        """Start sending keep-alives. Not before an upstream accepts, so that a refusal keeps its status."""
        if self._request.stream and self._timer is None and not self.over:
            self._timer = asyncio.get_running_loop().call_later(self._keep_alive_seconds / 2, self._tick)

    async def wait(self) -> bool:
        """Wait until there are bytes in `out`, or the response is over. Return whether there are any."""
        while not (self.out or self.over):
            self._woken.clear()
            await self._woken.wait()
        return bool(self.out)

    def _tick(self) -> None:
        if self._sent_at_tick == len(self._sent):
            api = self._api
            self.out.append(
                api.keep_alive or api.frame(api.renderer(self.upstream.model).piece("text", "")[0])
            )
            self._wake()
        self._sent_at_tick, self._timer = len(self._sent), None
        self.keep_alive()

    def _go_on_from(self, last: Upstream) -> None:
        """Write the rest of the reply into the block of text that the client has open."""
        upstream, marker, self._marker = self.upstream, self._marker, None
        upstream.sent_text, upstream.sent_reasoning = last.sent_text, last.sent_reasoning
        closer = "" if last.sent_text else open_tag(self._api.assemble(self._sent))
        upstream.renderer = renderer = last.renderer or self._api.renderer(upstream.model)
        if not last.tapped:
            upstream.events += last.events
        elif last.sent_text or closer:
            self._send(*self._splicer.go_on(self._sent))
            upstream.events += renderer.piece("text", "")
        else:
            self._cut()
        if closer:
            upstream.events += renderer.piece("text", f"\n\n{marker.text}\n{closer}" if marker else closer)
        elif marker:
            channel: Channel = "text" if last.sent_text else "reasoning"
            upstream.events += renderer.piece(channel, f"\n\n{marker.text}\n\n")

    def _renderer(self) -> Renderer:
        upstream = self.upstream
        upstream.renderer = upstream.renderer or self._api.renderer(upstream.model).since(upstream.began)
        return upstream.renderer

    def _forward(self, count: int, *, wake: bool = True) -> None:
        upstream = self.upstream
        if self._seam:
            self._send_marker()
        upstream.taken += count
        for _ in range(count):
            if event := self._splicer.rewrite(upstream.events.popleft()):
                self._sent.append(event)
                self.out.append(self._api.frame(event))
        if not wake:
            return
        # Events that were read together are left to be written together.
        if self.shortcut and not upstream.marks and self.shortcut(b"".join(self.out)):
            self.out.clear()
        else:
            self._wake()

    def _send_marker(self) -> None:
        """Tell the client, in a block of text of its own, that another attempt takes over."""
        marker = self._marker or markers.after_loop(self.upstream.provider, is_same=True)
        self._seam, self._marker = False, None
        text = f"\n\n{marker.text}\n\n" if self._sent else f"{marker.text}\n\n"
        self._cut()
        events = self._api.renderer(self.upstream.model).piece("text", text)
        self._send(*filter(None, map(self._splicer.rewrite, events)))
        self._cut()

    def _cut(self) -> None:
        if self._sent:
            self._send(*self._splicer.cut(self._sent))

    def _send(self, *events: SseEvent) -> None:
        self._sent += events
        self.out += map(self._api.frame, events)

    def _wake(self) -> None:
        self.begun = self.begun or bool(self.out)
        self._woken.set()
