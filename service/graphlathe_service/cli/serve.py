"""`graphlathe serve`."""

import click


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 picks a free one.")
@click.option("--workers", type=click.IntRange(min=1), help="Jobs to run at once.  [default: one a CPU, at most 4]")
def serve(host: str, port: int, workers: int | None) -> None:
    """Start the HTTP service. GRAPHLATHE_* environment variables set its limits."""
    from graphlathe_service.cli.environment import read_settings

    settings = read_settings(workers=workers) if workers else read_settings()
    from graphlathe_service.web import server

    server.serve(settings, host, port)
