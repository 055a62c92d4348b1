"""Reading the settings for `serve` and `worker`, so that a wrong one is a usage error that names it."""

import os
from contextlib import suppress
from typing import Any

import click
from pydantic import ValidationError

from graphlathe.extras import how_to_install
from graphlathe_service.settings import Settings, variable


def read_settings(**flags: Any) -> Settings:
    if os.name != "posix":
        raise click.ClickException("the server and its workers need Linux or macOS; on Windows, use WSL or Docker")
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
    if settings.redis_url or settings.storage_url:
        _check_cluster(settings)
    return settings


def _check_cluster(settings: Settings) -> None:
    if not (settings.redis_url and settings.storage_url):
        raise click.UsageError(f"a cluster needs both {variable('redis_url')} and {variable('storage_url')}")
    try:
        from graphlathe_service.jobs.cluster.queue import open_queue
        from graphlathe_service.jobs.cluster.storage import load_driver
    except ModuleNotFoundError as error:
        raise _lacks_the_extra("redis_url", error) from None
    for name, check in (("redis_url", open_queue), ("storage_url", load_driver)):
        try:
            check(settings)
        except (ValueError, ImportError) as error:
            if isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name == "s3fs":
                raise _lacks_the_extra(name, error.__cause__) from None
            raise click.UsageError(f"{variable(name)} cannot be used: {error}") from None


def _lacks_the_extra(setting: str, error: ModuleNotFoundError) -> click.UsageError:
    return click.UsageError(f"{variable(setting)} needs the package {error.name}; {how_to_install('cluster')}")
