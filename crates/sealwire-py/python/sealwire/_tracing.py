"""OpenTelemetry's context across calls, in a program that has imported its API."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ._native import Job
from ._options import CallOptions

API = "opentelemetry.trace"
NO_SPAN = nullcontext()


def traced(options: CallOptions) -> CallOptions:
    """`options`, with the current span as the `traceparent` unless they name one."""
    if API not in sys.modules or options.get("traceparent"):
        return options
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    headers: dict[str, str] = {}
    TraceContextTextMapPropagator().inject(headers)
    return {**options, "traceparent": headers.get("traceparent")}


def span_of(job: Job) -> AbstractContextManager[None]:
    """Makes a span of a handler's run, under its caller's, the current one."""
    return _span(job) if API in sys.modules else NO_SPAN


@contextmanager
def _span(job: Job) -> Iterator[None]:
    from opentelemetry import trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    # With no parent this is an empty context, and not that of whoever started the node.
    parent = TraceContextTextMapPropagator().extract({"traceparent": job.traceparent() or ""})
    task = job.task()
    with trace.get_tracer("sealwire").start_as_current_span(
        job.capability(),
        parent,
        trace.SpanKind.SERVER,
        {
            "sealwire.sender": job.sender(),
            "sealwire.originator": task.originator(),
            "sealwire.task": str(task.uuid()),
            "sealwire.position": job.position(),
        },
        # An exception's words may hold a payload.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except BaseException as error:
            span.set_status(trace.StatusCode.ERROR)
            span.set_attribute("error.type", type(error).__name__)
            raise
