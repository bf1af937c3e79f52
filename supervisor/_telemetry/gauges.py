"""The metrics that are read as they stand, at each scrape."""

from collections import Counter
from collections.abc import Iterator, Sequence

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from supervisor._agents.runtime import Runtime
from supervisor._telemetry.delivery import Receiver
from supervisor._turn.clock import loop_time


class Gauges(Collector):
    def __init__(self, runtime: Runtime, receivers: Sequence[Receiver]) -> None:
        self._runtime, self._receivers = runtime, receivers

    def collect(self) -> Iterator[Metric]:
        runs = GaugeMetricFamily("supervisor_runs", "Launched runs that have not ended.", labels=["status"])
        counts = Counter[str](run.status for run in self._runtime.active.values())
        for status in ("running", "waiting", "paused"):
            runs.add_metric([status], counts[status])
        yield runs

        breakers = GaugeMetricFamily(
            "supervisor_provider_breaker", "1 for a circuit breaker's state.", labels=["provider", "state"]
        )
        for name, endpoint in self._runtime.registry.endpoints.items():
            for state in ("closed", "open", "half_open"):
                breakers.add_metric([name, state], endpoint.breaker.state(loop_time()) == state)
        yield breakers

        messages = CounterMetricFamily(
            "supervisor_webhook_messages",
            "Messages that were delivered, that failed all their tries, or that were dropped unsent.",
            labels=["webhook", "outcome"],
        )
        queued = GaugeMetricFamily("supervisor_webhook_queued", "Messages not yet tried.", labels=["webhook"])
        for at, receiver in enumerate(self._receivers):
            queued.add_metric([str(at)], receiver.waiting)
            for outcome, number in receiver.outcomes.items():
                messages.add_metric([str(at), outcome], number)
        yield from (messages, queued)
