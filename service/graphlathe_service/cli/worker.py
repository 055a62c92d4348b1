"""`graphlathe worker`."""

import click


@click.command()
def worker() -> None:
    """Run a cluster's jobs, one at a time. Needs GRAPHLATHE_REDIS_URL and GRAPHLATHE_STORAGE_URL."""
    from graphlathe_service.cli.environment import read_settings
    from graphlathe_service.settings import variable

    settings = read_settings()
    if not settings.redis_url:
        raise click.UsageError(f"{variable('redis_url')} is not set; without it, `graphlathe serve` runs its own jobs")

    from graphlathe_service.jobs.cluster.worker import work
    from graphlathe_service.logs import configure_logging

    configure_logging(settings.log_format)
    work(settings)
