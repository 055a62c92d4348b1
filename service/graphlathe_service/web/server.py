"""Serving the app under uvicorn."""

import signal
import sys

import uvicorn

from graphlathe_service.logs import configure_logging
from graphlathe_service.settings import Settings
from graphlathe_service.web.app import create_app


def serve(settings: Settings, host: str, port: int) -> None:
    # uvicorn raises the signal again after shutting down. Dying of it would leave multiprocessing's socket behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    configure_logging(settings.log_format)
    uvicorn.run(
        create_app(settings),
        host=host,
        port=port,
        workers=1,
        lifespan="on",
        ws="none",
        log_config=None,
        access_log=False,
    )
