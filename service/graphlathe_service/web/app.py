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
from graphlathe_service.web import errors, routes
from graphlathe_service.web.auth import BearerToken


def create_app(settings: Settings) -> FastAPI:
    metrics = Metrics()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, JobManager]]:
        async with open_jobs(settings) as jobs:
            jobs.observers.extend([metrics.count_job, log_job])
            metrics.known_rules = {entry.name for entry in jobs.library.catalogue}
            yield {"jobs": jobs}

    app = FastAPIOffline(
        title="Graphlathe",
        summary="Makes ONNX models smaller and checks that they still compute the same.",
        version=__version__,
        lifespan=lifespan,
        redoc_url=None,
        static_url="/docs/assets",
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
        swagger_ui_parameters={"tryItOutEnabled": True, "validatorUrl": None},
    )
    app.include_router(routes.router)
    app.include_router(metrics_router(metrics))
    errors.install(app)
    if settings.token and settings.token.get_secret_value():
        app.add_middleware(BearerToken, token=settings.token.get_secret_value())
        _offer_token_in_swagger_ui(app)
    app.add_middleware(ObserveRequests, metrics=metrics)
    return app


def _offer_token_in_swagger_ui(app: FastAPI) -> None:
    document = app.openapi()  # FastAPI keeps and serves this very object
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}]
