"""A tracer provider that sends its spans by OTLP over HTTP, from a thread of its own."""

import logging
import threading
from collections.abc import Callable, Sequence

import anyio
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult

from supervisor._views.wording import count
from supervisor.errors import ConfigError

_NOISY = ("opentelemetry.exporter.otlp.proto.http.trace_exporter", "opentelemetry.sdk._shared_internal")
"""They log each retry and each drop, which would otherwise go to standard error."""


class Export:
    """Exports spans in batches. A setting that is None is read from the `OTEL_*` variables."""

    def __init__(self, endpoint: str | None, service_name: str | None, warn: Callable[[str], None]) -> None:
        self._warn = warn
        try:
            name = service_name or OTELResourceDetector().detect().attributes.get("service.name")
            resource = Resource.create({"service.name": name or "loop-supervisor"})
            self.provider = TracerProvider(resource=resource, shutdown_on_exit=False)
            self._exporter = _Exporter(endpoint, warn)
            self.provider.add_span_processor(BatchSpanProcessor(self._exporter))
        except Exception as error:
            raise ConfigError(f"otel: {error}; check the OTEL_* variables") from None
        self._ended = _Ended()
        self.provider.add_span_processor(self._ended)
        for logger in _NOISY:
            logging.getLogger(logger).addHandler(self._exporter.log)

    async def flush(self, seconds: float) -> None:
        """The SDK's own shutdown keeps no deadline, so it runs in a thread that can be left behind."""
        self._exporter.warned = True
        thread = threading.Thread(target=self.provider.shutdown, daemon=True)
        thread.start()
        with anyio.move_on_after(seconds):
            while thread.is_alive():
                await anyio.sleep(0.01)
        if lost := self._ended.count - self._exporter.sent:
            cause = self._exporter.log.cause or f"the {seconds:g} seconds allowed at exit ran out"
            self._warn(f"otel: {lost:,} of {count(self._ended.count, 'span')} not exported: {cause}")


class _Log(logging.Handler):
    """Keeps the first complaint, since later ones only say that the retries ran out."""

    cause: str | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self.cause = self.cause or record.getMessage()[:300]


class _Ended(SpanProcessor):
    count = 0

    def on_end(self, span: ReadableSpan) -> None:
        self.count += 1


class _Exporter(OTLPSpanExporter):
    def __init__(self, endpoint: str | None, warn: Callable[[str], None]) -> None:
        super().__init__(endpoint)
        self._warn = warn
        self.log = _Log(logging.WARNING)
        self.sent = 0
        self.warned = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self.sent += len(spans)
        elif not self.warned:
            self.warned = True
            self._warn(f"otel: spans were not exported, and the total is given at exit: {self.log.cause}")
        return result
