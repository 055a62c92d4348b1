"""The app factory."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from graphlathe import __version__
from graphlathe_service.jobs.local import LocalRunner
from graphlathe_service.jobs.manager import JobManager, manage_jobs
from graphlathe_service.jobs.store import JobStore
from graphlathe_service.settings import Settings
from graphlathe_service.web import errors, routes


def create_app(settings: Settings) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, JobManager]]:
        with ExitStack() as stack:
            data_dir = settings.data_dir or Path(stack.enter_context(TemporaryDirectory(prefix="graphlathe-")))
            async with manage_jobs(settings, JobStore(data_dir), LocalRunner(settings)) as jobs:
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
