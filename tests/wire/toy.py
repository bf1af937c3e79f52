"""A text-only API that shares no default with the real ones. A test installs it as `_wire/toy/api.py`.

A request is `POST /api/talk/MODEL` with `{"turns": [{"who": ..., "say": ...}]}` and a key in `X-Toy-Key`.
A reply is JSON lines: some `{"say": ...}`, and then `{"over": true}`.
"""

from supervisor._wire.checked import objects_at
from supervisor._wire.decoder import Decoder
from supervisor._wire.fields import leftovers
from supervisor._wire.history import normalise
from supervisor._wire.served import Api, Entry, Incoming, Renderer, Splicer, Vendor
from supervisor._wire.text import dumps, loads
from supervisor._wire.types import Delta
from supervisor.messages import Message, Text


class LineParser:
    def __init__(self):
        self._rest = b""

    def feed(self, data):
        *lines, self._rest = (self._rest + data).split(b"\n")
        return [(b"", line) for line in lines]

    def end(self):
        return self.feed(b"\n")


class ToyDecoder(Decoder):
    parser = LineParser
    whole_starts = (b"<",)
    _text = ""

    def _on_event(self, name, data):
        line = loads(data)
        if line.get("over"):
            self._complete()
        else:
            self._text += line["say"]
            self.chunks.append(Delta(line["say"]))

    def _on_whole_reply(self, reply):
        raise ValueError("this API always streams")

    def _done(self):
        return self._reply([Text(self._text)], "stop", None)


class ToyRenderer(Renderer):
    def piece(self, channel, text):
        return [(b"", dumps({"say": text}))]

    def end(self, done):
        return [(b"", dumps({"over": True}))]


class ToySplicer(Splicer):
    def rewrite(self, event):
        return event

    def cut(self, sent):
        return []

    def fail(self, sent, error):
        return [(b"", dumps(error))]


class Toy(Api):
    name = "toy"
    vendor = Vendor(name="toyco", url="https://toy.invalid", key_variable="TOY_API_KEY")
    root = "/api"
    route = "/talk"
    key_header = "x-toy-key"
    stream_type = "application/x-ndjson"
    keep_alive = b"\n"
    history_key = "turns"
    decoder = ToyDecoder
    renderer = ToyRenderer
    splicer = ToySplicer

    def frame(self, event):
        return event[1] + b"\n"

    def read_route(self, route):
        known, _, model = route.rpartition("/")
        return known, {"model": model, "stream": True}

    def write_route(self, route, body):
        rest = {key: value for key, value in body.items() if key not in ("model", "stream")}
        return f"{route}/{body['model']}", rest

    def headers(self, key, *, at_vendor):
        return {self.key_header: key} if key else {}

    def encode(self, request, *, model, origin):
        turns = [_turn(message) for message in normalise(request, origin, self.valid_id)]
        return {"model": model, "turns": turns, **request.options}, ToyDecoder(origin)

    def _read(self, body):
        turns = objects_at(body, "turns", required=True)
        return Incoming(body, entries=[Entry(Message(turn["who"], turn["say"]), (turn,)) for turn in turns])

    def write_history(self, body, placed, dialect):
        body["turns"] = [_turn(each.message) for each in placed]

    def export(self, body):
        return {}, list(leftovers(body, ("model", "stream", "turns")))

    def adopt(self, options):
        return {}, list(options)

    def assemble(self, events):
        return {"say": "".join(loads(data).get("say", "") for _, data in events)}


API = Toy()


def _turn(message):
    return {"who": message.role, "say": message.text}
