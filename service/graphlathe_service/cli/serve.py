"""`graphlathe serve`."""

import os
from contextlib import suppress
from typing import Any

import click
from pydantic import ValidationError


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one.")
@click.option("--workers", type=click.IntRange(min=1), help="Jobs to run at once.  [default: one a CPU, at most 4]")
def serve(host: str, port: int, workers: int | None) -> None:
    """Start the HTTP service. GRAPHLATHE_* environment variables set its limits."""
    from graphlathe_service.settings import Settings, variable
    from graphlathe_service.web import server

    flags: dict[str, Any] = {"workers": workers} if workers else {}
    try:
        settings = Settings(**flags)
    except ValidationError as error:
        first = error.errors()[0]
        raise click.UsageError(f"{variable(str(first['loc'][0]))} is {first['input']!r}: {first['msg']}") from None
    if folder := settings.data_dir:
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
        if not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise click.UsageError(f"{variable('data_dir')} is {str(folder)!r}, which is no folder that can be written")
    server.serve(settings, host, port)
