"""The app factory."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from graphlathe import __version__
from graphlathe_service.jobs.backends import open_jobs
from graphlathe_service.jobs.manager import JobManager
from graphlathe_service.settings import Settings
from graphlathe_service.web import errors, routes


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, JobManager]]:
        async with open_jobs(settings) as jobs:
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
    errors.install(app)
    return app
