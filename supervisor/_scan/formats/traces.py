"""From the spans of traces to conversations.

A span for a model call holds the whole history that the model was sent, so a run of n turns holds its first
message n times. Calls are therefore strung into threads. A call continues a thread if its history starts with
the history of that thread's last call, or, where a harness trims its history, if its last reply is that
call's. Only what follows is new. Each call adds one reply, and the copies of replies in later histories are
left out.

Replies that are only in a first call's history are copied history, and are not counted. A user message
between two calls of one trace is the harness's. Between two traces, it is a person's.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, dropwhile

from msgspec import Struct
from msgspec.structs import replace

from supervisor._scan.chat import Chat
from supervisor._scan.formats.base import said
from supervisor._scan.formats.trace_messages import TraceMessage
from supervisor.messages import Usage


class ModelCall(Struct, frozen=True):
    history: Sequence[TraceMessage]
    reply: TraceMessage
    model: str = ""
    usage: Usage = Usage()
    finish: object = None


class ToolRun(Struct, frozen=True):
    """`output` is None if the span does not hold it."""

    call_id: str
    name: str
    output: str | None
    error: bool


class Span(Struct, frozen=True):
    """Times are Unix seconds. A span that is neither a model call nor a tool's run only links the others."""

    trace: str
    id: str
    parent: str
    start: float
    end: float
    work: ModelCall | ToolRun | None = None


class Traces:
    """Collects spans in any order. It keeps one copy of each message, however many histories hold it."""

    def __init__(self) -> None:
        self._spans: dict[tuple[str, str], Span] = {}
        self._messages: dict[TraceMessage, TraceMessage] = {}

    def add(self, span: Span) -> None:
        if isinstance(call := span.work, ModelCall):
            history = [self._messages.setdefault(message, message) for message in call.history]
            span = replace(span, work=replace(call, history=history))
        self._spans[span.trace, span.id or str(len(self._spans))] = span

    def chats(self) -> list[Chat]:
        wrappers = {key for span in self._spans.values() for key in self._wrappers(span)}
        threads = _Threads()
        for key, span in sorted(self._spans.items(), key=lambda item: item[1].start):
            if isinstance(span.work, ToolRun):
                threads.add_tool_run(span, span.work)
            elif span.work and key not in wrappers:
                threads.add_call(span, span.work)
        return threads.chats()

    def _wrappers(self, span: Span) -> set[tuple[str, str]]:
        """A framework and the client under it may each record a call. Only the innermost span counts."""
        found: set[tuple[str, str]] = set()
        if isinstance(span.work, ModelCall):
            while (key := (span.trace, span.parent)) in self._spans and key not in found:
                if isinstance((span := self._spans[key]).work, ToolRun):
                    break
                found.add(key)
        return found


class _Thread:
    """One conversation, and its latest model call."""

    def __init__(self, span: Span, call: ModelCall) -> None:
        self.chat = Chat()
        self.first = self.span = span
        self.call = call
        self.digest = 0
        self.tool_runs: list[tuple[Span, ToolRun]] = []
        for message in call.history:
            self._add(message, span.start)
            if message.role in ("assistant", "tool"):  # These turns were taken before the trace began.
                self.chat.copied = len(self.chat.messages)

    def add_news(self, news: Sequence[TraceMessage], span: Span) -> None:
        """Add what came between the last reply and this span. Within one trace, no person speaks."""
        news = list(dropwhile(lambda message: message.role == "assistant", news))
        by_harness = span.trace == self.span.trace
        if by_harness and self.call.reply.calls and [message.role for message in news] == ["user"]:
            news = [replace(news[0], role="tool")]
        for message in news:
            if message.role != "assistant" or message.calls:
                self._add(message, span.start, automatic=by_harness)

    def add_reply(self, span: Span, call: ModelCall) -> None:
        self.span, self.call, self.tool_runs = span, call, []
        self._add(call.reply, span.end)
        at = len(self.chat.messages) - 1
        self.chat.keys[at] = (span.trace, span.id, span.start)
        self.chat.model = call.model or self.chat.model
        self.chat.set_finish(at, call.finish)
        if call.usage != Usage():
            self.chat.usage[at] = call.usage

    def add_last_results(self) -> None:
        """No later history holds the results of the last reply's calls."""
        for span, run in self.tool_runs:
            if run.output is not None:
                self.chat.add_result(run.call_id, run.output, span.end, error=run.error)

    def awaits(self, run: ToolRun) -> bool:
        calls = self.call.reply.calls
        if run.call_id:
            return any(call.id == run.call_id for call in calls)
        return sum(call.name == run.name for call in calls) > sum(
            r.name == run.name for _, r in self.tool_runs
        )

    def _add(self, message: TraceMessage, time: float, automatic: bool = False) -> None:
        if message.role == "assistant":
            self.chat.add_reply(said(message.text, message.reasoning), message.calls, time)
        elif message.role == "tool":
            failed = any(run.error and run.call_id == message.call_id for _, run in self.tool_runs)
            self.chat.add_result(message.call_id, message.text, time, error=message.error or failed)
        else:
            self.chat.add_prompt(message.text, time, role=message.role, automatic=automatic)


class _Threads:
    """Takes spans in order of time, and finds the thread of each."""

    def __init__(self) -> None:
        self._all: list[_Thread] = []
        self._by_history: defaultdict[int, list[_Thread]] = defaultdict(list)
        self._by_reply: defaultdict[object, list[_Thread]] = defaultdict(list)
        self._by_trace: defaultdict[str, dict[_Thread, None]] = defaultdict(dict)

    def add_call(self, span: Span, call: ModelCall) -> None:
        # A system prompt may change from call to call, as one with the time in it does.
        history = [message for message in call.history if message.role != "system"]
        digests = list(accumulate(history, lambda before, each: hash((before, _signature(each))), initial=0))
        if found := self._extended(span, history, digests) or self._answered(span, history):
            thread, known = found
            self._by_history[thread.digest].remove(thread)
            self._by_reply[_signature(thread.call.reply)].remove(thread)
            thread.add_news(history[known:], span)
        else:
            self._all.append(thread := _Thread(span, call))
        thread.add_reply(span, call)
        thread.digest = digests[-1]
        self._by_history[thread.digest].append(thread)
        self._by_reply[_signature(call.reply)].append(thread)
        self._by_trace[span.trace][thread] = None

    def add_tool_run(self, span: Span, run: ToolRun) -> None:
        if thread := next((each for each in reversed(self._by_trace[span.trace]) if each.awaits(run)), None):
            answered = {each.call_id for _, each in thread.tool_runs}
            calls = [call for call in thread.call.reply.calls if call.id not in answered or not call.id]
            named = next((str(call.id) for call in calls if call.name == run.name), "")
            if not (run.call_id and run.call_id in answered):
                thread.tool_runs.append((span, replace(run, call_id=run.call_id or named)))

    def chats(self) -> list[Chat]:
        """A thread that began while another in its trace was under way is that one's child."""
        numbers = Counter[str]()
        for thread in self._all:
            thread.add_last_results()
            trace, began = thread.first.trace, thread.first.start
            numbers[trace] += 1
            thread.chat.id = (trace if numbers[trace] == 1 else f"{trace}#{numbers[trace]}") or None
            for other in self._by_trace[trace]:
                if other.first.start < began < other.span.start and other.chat.id:
                    thread.chat.parent = str(other.chat.id)
        return [thread.chat for thread in self._all]

    def _extended(
        self, span: Span, history: list[TraceMessage], digests: list[int]
    ) -> tuple[_Thread, int] | None:
        """Find the thread whose last history is the longest start of this one, and that start's length."""
        for known in range(len(history) - 1, 0, -1):
            if ranked := list(self._ranked(span, digests[known], history[known])):
                return max(reversed(ranked), key=lambda pair: pair[0])[1], known
        return None

    def _ranked(self, span: Span, digest: int, following: TraceMessage) -> Iterator[tuple[int, _Thread]]:
        """Several runs of one task start alike. The next reply tells them apart, or else the trace."""
        for thread in self._by_history.get(digest, ()):
            same_trace = thread.span.trace == span.trace
            if same_trace or following.role == "assistant":
                yield 2 * (_signature(following) == _signature(thread.call.reply)) + same_trace, thread

    def _answered(self, span: Span, history: list[TraceMessage]) -> tuple[_Thread, int] | None:
        """Find the thread whose last reply is this history's last, and that reply's place."""
        at = next((at for at in reversed(range(len(history))) if history[at].role == "assistant"), None)
        if at is not None:
            for thread in reversed(self._by_reply.get(_signature(history[at]), ())):
                if thread.span.trace == span.trace or any(call.id for call in history[at].calls):
                    return thread, at
        return None


def _signature(message: TraceMessage) -> object:
    """What a message's copies have in common. They may lose its reasoning, and the text beside its calls."""
    return message.role, message.call_id, message.calls or message.text.strip()
