"""Prometheus metrics, counted as each event is published."""

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from typing import get_args

from msgspec import Struct
from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from supervisor import events
from supervisor._agents.supervisor import Supervisor
from supervisor._journal.head import GATEWAY
from supervisor._telemetry.delivery import Receiver
from supervisor._telemetry.interventions import Openings, Part, action_of
from supervisor._telemetry.labels import Labels
from supervisor._turn.clock import loop_time
from supervisor.errors import FaultKind
from supervisor.events import Event
from supervisor.messages import Usage

_SECONDS = (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_TENTHS = tuple(tenth / 10 for tenth in range(1, 11))
_MONITORS = ("stream", "turn", "signature", "progress", "operator")
_METHOD = (
    "An upper bound, estimated as if a cut reply had run on to its token limit (4,096 if it has none) at 4 "
    "characters a token, and a halted run had stayed stuck, at its last request's size, to its budget's end. "
    "It is counted at the stop, and stays even if that is later marked wrong or reopened."
)
_RUNS = 10_000


class _Registry(CollectorRegistry):
    def collect(self) -> Iterator[Metric]:
        """Leave out `_created` samples, each one more series. The library's switch would affect users too."""
        for metric in super().collect():
            metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
            yield metric


class Metrics(Collector):
    """Listens to a supervisor from now on. `agents` always get a label of their own."""

    def __init__(
        self, supervisor: Supervisor, agents: Iterable[str] = (), receivers: Sequence[Receiver] = ()
    ) -> None:
        self._runtime, self._receivers = supervisor._runtime, receivers
        self._registry = _Registry()
        self._labels = Labels(
            {"agent": (GATEWAY, *agents), "monitor": _MONITORS, "kind": get_args(FaultKind)}
        )
        self._openings, self._unreported = Openings(), _Unreported()
        counter, histogram = self._counter, self._histogram

        self._started = counter("runs_started", "Runs and conversations that started.", "agent")
        self._finished = counter("runs_finished", "Runs that ended.", "agent status reason")
        self._turns = counter("turns", "Committed turns.", "agent provider")
        self._tokens = counter(
            "tokens", "Tokens, with those of dropped attempts.", "agent provider direction"
        )
        self._cached = counter("cached_tokens", "Input tokens that were read from a cache.", "agent provider")
        self._cost = counter("cost", "Cost, in the currency of the providers' prices.", "agent provider")
        self._interventions = counter(
            "interventions", "Interventions, each counted once.", "agent monitor kind action enforced"
        )
        self._actions = counter("actions", "Interventions by action alone, from 0.", "action enforced")
        self._saved_tokens = counter("estimated_saved_tokens", f"Tokens that stops saved. {_METHOD}", "agent")
        self._saved_cost = counter("estimated_saved_cost", f"Cost that stops saved. {_METHOD}", "agent")
        self._faults = counter("provider_failures", "Requests that a provider failed.", "provider kind")
        self._crashes = counter("monitor_failures", "Crashes of monitors.", "monitor outcome")
        self._calls = counter("tool_calls", "Tool calls that were run or blocked.", "agent tool outcome")
        self._approvals = counter("approvals", "Requests for approval that have ended.", "agent tool outcome")
        self._turn_seconds = histogram("turn_seconds", "Turns' durations, with retries.", "provider")
        self._tool_seconds = histogram("tool_seconds", "Tool calls' durations.", "tool")
        self._loopy = histogram("loopy_value", "loopy_value after each turn.", "agent", _TENTHS)
        # Prometheus sees no increase in a series whose first sample is already 1, and a halt is rare.
        for labels in product(get_args(events.Action), ("true", "false")):
            self._actions(*labels)
        self._started(GATEWAY)
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._runtime.events.listeners += (self,)

    def scrape(self, accept: str) -> tuple[bytes, str]:
        encode, content_type = choose_encoder(accept)
        return encode(self._registry), content_type

    def take(self, event: Event) -> None:
        agent = event.agent
        if rest := self._unreported.take(event):
            self._spend(agent, rest.provider, rest.usage, rest.cost)
        if isinstance(event, Part) and self._openings.opens(event):
            enforced = "true" if getattr(event, "enforced", True) else "false"
            self._interventions(agent, event.monitor, event.kind, action_of(event), enforced).inc()
            self._actions(action_of(event), enforced).inc()
        match event:
            case events.TurnCommitted():
                self._turns(agent, event.provider).inc()
                self._turn_seconds(event.provider).observe(event.seconds)
                self._loopy(agent).observe(event.loopy_value)
                self._spend(agent, event.provider, event.usage, event.cost)
            case events.ToolFinished(outcome_unknown=True):
                self._calls(agent, event.tool, "unknown").inc()
            case events.ToolFinished():
                self._calls(agent, event.tool, "error" if event.is_error else "ok").inc()
                self._tool_seconds(event.tool).observe(event.seconds)
            case events.ToolBlocked():
                self._calls(agent, event.tool, "blocked").inc()
            case events.ApprovalDecided():
                self._approvals(agent, event.tool, event.outcome).inc()
            case events.LoopDetected(saved=events.Saving() as saved):
                self._saved_tokens(agent).inc(saved.tokens)
                self._saved_cost(agent).inc(saved.cost)
            case events.RunStarted():
                self._started(agent).inc()
            case events.RunFinished():
                self._finished(agent, event.status, event.reason or "").inc()
            case events.ProviderFailed():
                self._faults(event.provider, event.kind).inc()
            case events.MonitorFailed():
                self._crashes(event.monitor, event.outcome).inc()

    def end(self) -> None:
        """The counts stay readable."""

    def _spend(self, agent: str, provider: str, usage: Usage, cost: float) -> None:
        self._tokens(agent, provider, "input").inc(usage.input_tokens)
        self._tokens(agent, provider, "output").inc(usage.output_tokens)
        self._cached(agent, provider).inc(usage.cached_tokens)
        self._cost(agent, provider).inc(cost)

    def _counter(self, name: str, meaning: str, labels: str) -> Callable[..., Counter]:
        metric = Counter(name, meaning, labels.split(), "supervisor", registry=self._registry)
        return self._labels.bound(metric, labels.split())

    def _histogram(
        self, name: str, meaning: str, label: str, buckets: Sequence[float] = _SECONDS
    ) -> Callable[..., Histogram]:
        metric = Histogram(name, meaning, [label], "supervisor", registry=self._registry, buckets=buckets)
        return self._labels.bound(metric, [label])

    def collect(self) -> Iterator[Metric]:
        """Give the registry the metrics that are read as they stand, at each scrape."""
        runs = GaugeMetricFamily("supervisor_runs", "Launched runs that have not ended.", labels=["status"])
        statuses = [run.status for run in self._runtime.active.values()]
        for status in ("running", "waiting", "paused"):
            runs.add_metric([status], statuses.count(status))
        yield runs
        pending = sum(len(run.approvals.pending) for run in self._runtime.active.values() if not run.parent)
        yield GaugeMetricFamily("supervisor_approvals_pending", "Calls that wait for a person.", pending)

        if journal := self._runtime.journal:
            meaning = "1 while the journal can be written, and 0 while it cannot."
            yield GaugeMetricFamily("supervisor_journal_writable", meaning, journal.health.fault is None)
            meaning = "Times that the journal could no longer be written."
            yield CounterMetricFamily("supervisor_journal_outages", meaning, journal.health.outages)

        breakers = GaugeMetricFamily(
            "supervisor_provider_breaker", "1 for a circuit breaker's state.", labels=["provider", "state"]
        )
        for name, endpoint in self._runtime.registry.endpoints.items():
            present = endpoint.health.overall(now := loop_time()).state(now)
            for state in ("closed", "open", "half_open"):
                breakers.add_metric([name, state], present == state)
        yield breakers

        messages = CounterMetricFamily(
            "supervisor_webhook_messages",
            "Messages that were delivered, that failed all their tries, or that were dropped unsent.",
            labels=["webhook", "outcome"],
        )
        queued = GaugeMetricFamily("supervisor_webhook_queued", "Messages that wait.", labels=["webhook"])
        for at, receiver in enumerate(self._receivers):
            queued.add_metric([str(at)], receiver.waiting)
            for outcome, number in receiver.outcomes.items():
                messages.add_metric([str(at), outcome], number)
        yield from (messages, queued)


class _Spent(Struct):
    provider: str
    usage: Usage = Usage()
    cost: float = 0.0


class _Unreported:
    """Finds what runs spent on turns that never committed, which only their ends report.

    It follows the latest runs that started in this process. Any other's totals hold an unknown past.
    """

    def __init__(self) -> None:
        self._runs: OrderedDict[str, _Spent] = OrderedDict()

    def take(self, event: Event) -> _Spent | None:
        """At a run's end, return what its commits have not accounted for."""
        if isinstance(event, events.RunStarted) and event.provider:
            self._runs[event.run] = _Spent(event.provider)
            if len(self._runs) > _RUNS:
                self._runs.popitem(last=False)
        if (seen := self._runs.get(event.run)) is None:
            return None
        self._runs.move_to_end(event.run)
        if isinstance(event, events.TurnCommitted | events.TurnAborted):
            seen.provider = event.provider
        if isinstance(event, events.TurnCommitted):
            seen.usage += event.usage
            seen.cost += event.cost
        if not isinstance(event, events.RunFinished):
            return None
        self._runs[event.run] = _Spent(seen.provider, event.usage, event.cost)
        rest = Usage(
            max(event.usage.input_tokens - seen.usage.input_tokens, 0),
            max(event.usage.output_tokens - seen.usage.output_tokens, 0),
            max(event.usage.cached_tokens - seen.usage.cached_tokens, 0),
        )
        return _Spent(seen.provider, rest, max(event.cost - seen.cost, 0.0))
