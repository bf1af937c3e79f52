"""Prometheus metrics, counted as each event is published."""

from collections.abc import Iterable, Iterator, Sequence
from typing import get_args

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.exposition import choose_encoder

from supervisor import events
from supervisor._agents.supervisor import Supervisor
from supervisor._telemetry.delivery import Receiver
from supervisor._telemetry.gauges import Gauges
from supervisor._telemetry.interventions import Openings, Part, action_of
from supervisor._telemetry.labels import Bounded, Labels
from supervisor._telemetry.unreported import Unreported
from supervisor.errors import FaultKind
from supervisor.events import Event
from supervisor.messages import Usage

_SECONDS = (0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 900)
_TENTHS = tuple(tenth / 10 for tenth in range(1, 11))
_MONITORS = ("stream", "turn", "signature", "progress", "operator")
_METHOD = (
    "An upper bound, estimated as if a cut reply had run on to its token limit (4,096 if it has none) at 4 "
    "characters a token, and a halted run had stayed stuck, at its last request's size, to its budget's end."
)


class _Registry(CollectorRegistry):
    def collect(self) -> Iterator[Metric]:
        """Leaves out the `_created` samples, each of which Prometheus would store as one more series."""
        for metric in super().collect():
            metric.samples = [sample for sample in metric.samples if not sample.name.endswith("_created")]
            yield metric


class Metrics:
    """Listens to a supervisor from now on. `agents` always get a label of their own."""

    def __init__(
        self, supervisor: Supervisor, agents: Iterable[str] = (), receivers: Sequence[Receiver] = ()
    ) -> None:
        self._registry = _Registry()
        self._labels = Labels(
            {"agent": ("gateway", *agents), "monitor": _MONITORS, "kind": get_args(FaultKind)}
        )
        self._openings, self._unreported = Openings(), Unreported()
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
        self._saved_tokens = counter("estimated_saved_tokens", f"Tokens that stops saved. {_METHOD}", "agent")
        self._saved_cost = counter("estimated_saved_cost", f"Cost that stops saved. {_METHOD}", "agent")
        self._faults = counter("provider_failures", "Requests that a provider failed.", "provider kind")
        self._crashes = counter("monitor_failures", "Crashes of monitors.", "monitor outcome")
        self._calls = counter("tool_calls", "Tool calls that were run or blocked.", "agent tool outcome")
        self._turn_seconds = histogram(
            "turn_seconds", "Turns' durations, with retries.", "provider", _SECONDS
        )
        self._tool_seconds = histogram("tool_seconds", "Tool calls' durations.", "tool", _SECONDS)
        self._loopy = histogram("loopy_value", "loopy_value after each turn.", "agent", _TENTHS)
        self._registry.register(Gauges(supervisor._runtime, receivers))
        ProcessCollector(registry=self._registry)
        supervisor._runtime.events.listeners += (self,)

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

    def _counter(self, name: str, meaning: str, labels: str) -> Bounded[Counter]:
        names = labels.split()
        return Bounded(
            Counter(name, meaning, names, "supervisor", registry=self._registry), names, self._labels
        )

    def _histogram(self, name: str, meaning: str, label: str, buckets: Sequence[float]) -> Bounded[Histogram]:
        metric = Histogram(name, meaning, [label], "supervisor", registry=self._registry, buckets=buckets)
        return Bounded(metric, [label], self._labels)
