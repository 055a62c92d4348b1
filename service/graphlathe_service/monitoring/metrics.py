"""Prometheus metrics. No label holds a user's text, so their number is bounded."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from graphlathe_service.jobs.job import Job
from graphlathe_service.jobs.manager import JobManager
from graphlathe_service.problems import TYPE_PREFIX, ProblemError

_SECONDS = (0.005, 0.025, 0.1, 0.25, 1, 2.5, 10, 30, 120, 600, 1800)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(namespace="graphlathe", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, labels, namespace="graphlathe", registry=registry)

        def histogram(name: str, meaning: str, *labels: str) -> Histogram:
            return Histogram(name, meaning, labels, namespace="graphlathe", registry=registry, buckets=_SECONDS)

        self.requests = counter("http_requests", "Requests answered", "method", "route", "status")
        self.request_seconds = histogram("http_request_seconds", "Time to the end of the reply", "route")
        self.jobs = counter("jobs", "Jobs ended", "command", "outcome")
        self.job_seconds = histogram("job_seconds", "Time from acceptance to the end of a job", "command")
        self.validations = counter("validations", "Results by validation status", "status")
        self.dropped_rules = counter("dropped_rules", "Rules that validation had to drop", "rule")
        self.cache_hits = counter("cache_hits", "Jobs answered from the result cache")
        self.known_rules: set[str] = set()
        self.active = Gauge(
            "active_jobs", "Jobs queued or running", ["state"], namespace="graphlathe", registry=registry
        )

    def count_job(self, job: Job) -> None:
        self.jobs.labels(job.command, job.error.type.removeprefix(TYPE_PREFIX) if job.error else job.state).inc()
        self.job_seconds.labels(job.command).observe((job.finished or job.created) - job.created)
        if report := job.report or (job.error and job.error.report):
            self.validations.labels(report.validation.status).inc()
            self.cache_hits.inc(report.cached)
            for rule in report.validation.dropped_rules:
                self.dropped_rules.labels(rule if rule in self.known_rules else "user").inc()


def metrics_router(metrics: Metrics) -> APIRouter:
    router = APIRouter()

    @router.get("/metrics", tags=["Service"], response_class=PlainTextResponse)
    async def get_metrics(request: Request) -> Response:
        """Prometheus metrics."""
        jobs: JobManager = request.state.jobs
        counts = {}
        with suppress(ProblemError):  # the other metrics matter most while the queue is out of reach
            counts = await jobs.counts()
        metrics.active.clear()
        for state, count in counts.items():
            metrics.active.labels(state).set(count)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    return router
