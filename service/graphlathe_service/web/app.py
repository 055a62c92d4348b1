"""The app factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from graphlathe import __version__
from graphlathe_service.jobs.backends import open_jobs
from graphlathe_service.jobs.manager import JobManager
from graphlathe_service.monitoring.jobs import log_job
from graphlathe_service.monitoring.metrics import Metrics, metrics_router
from graphlathe_service.monitoring.requests import ObserveRequests
from graphlathe_service.settings import Settings
from graphlathe_service.web import errors, page, routes
from graphlathe_service.web.addressing import HeadAsGet, UnderPrefix
from graphlathe_service.web.auth import BearerToken
from graphlathe_service.web.caching import CacheControl


def create_app(settings: Settings) -> FastAPI:
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, JobManager]]:
        async with open_jobs(settings) as jobs:
            jobs.observers.extend([metrics.count_job, log_job])
            metrics.known_rules = {entry.name for entry in jobs.library.catalogue}
            app.state.jobs = jobs
            yield {"jobs": jobs}

    app = FastAPIOffline(
        title="Graphlathe",
        summary="Makes ONNX models smaller and faster, and checks that they still compute the same.",
        version=__version__,
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        static_url="/docs/assets",
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.include_router(routes.router)
    app.include_router(metrics_router(metrics))
    page.install(app)
    errors.install(app)
    token = settings.token and settings.token.get_secret_value()
    document = app.openapi()  # FastAPI keeps and serves this very object
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}] if token else [{}, {"token": []}]
    if settings.root_path:
        document["servers"] = [{"url": settings.root_path}]
    app.add_middleware(HeadAsGet)
    if token:
        app.add_middleware(BearerToken, token=token)
    app.add_middleware(CacheControl)
    app.add_middleware(ObserveRequests, metrics=metrics)
    app.add_middleware(UnderPrefix, prefix=settings.root_path)
    return app
