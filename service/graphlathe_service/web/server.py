"""Serving the app under uvicorn."""

import gc
import signal
import socket
import sys
import time
from contextlib import suppress

import uvicorn

from graphlathe_service.logs import configure_logging
from graphlathe_service.settings import Settings
from graphlathe_service.web.app import create_app


def serve(settings: Settings, host: str, port: int) -> None:
    # uvicorn raises the signal again after shutting down. Dying of it would leave multiprocessing's socket behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    configure_logging(settings.log_format)
    app = create_app(settings)
    gc.freeze()  # or else every full collection, and the exit, scans all that was imported

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            """Open requests and running jobs share the drain time."""
            app.state.jobs.stop_by = time.monotonic() + settings.patience
            await super().shutdown(sockets)

    config = uvicorn.Config(app, host, port, lifespan="on", ws="none", log_config=None, access_log=False)
    config.timeout_graceful_shutdown = settings.patience  # type: ignore[assignment]
    server = Server(config)
    with suppress(KeyboardInterrupt):
        server.run()
    if not server.started:
        sys.exit(3)  # as uvicorn.run does
