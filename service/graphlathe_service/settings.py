"""What an operator can set, each as an environment variable named GRAPHLATHE_<FIELD>."""

import math
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, ByteSize, Field, SecretStr
from pydantic_settings import BaseSettings, SettingsConfigDict

from graphlathe.cpus import usable_cpus
from graphlathe.limits import Limits

PREFIX = "GRAPHLATHE_"
GIB = 1 << 30


def _as_prefix(path: str) -> str:
    return "".join(f"/{part}" for part in path.split("/") if part)


class Settings(BaseSettings):
    # Host and port are flags alone: Kubernetes sets GRAPHLATHE_PORT to a URL beside any Service of that name.
    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, frozen=True)

    data_dir: Path | None = None
    """Where jobs are kept. Without it, a temporary folder that goes when the server does."""
    workers: int = Field(default=min(usable_cpus(), 4), gt=0)
    token: SecretStr | None = None
    log_format: Literal["json", "text"] = "json"
    drain_time: float = Field(default=25, ge=0)
    outage_time: float = Field(default=600, ge=0)
    root_path: Annotated[str, AfterValidator(_as_prefix)] = Field(default="", pattern=r"^[\w/.~-]*$")

    cache: bool = True
    result_ttl: float = Field(default=3600, ge=1)
    result_quota: ByteSize = Field(default=ByteSize(64 * GIB), gt=0)

    max_queue_length: int = Field(default=100, gt=0)
    max_upload_size: ByteSize = Field(default=ByteSize(32 * GIB), gt=0)
    max_unpacked_size: ByteSize = Field(default=ByteSize(Limits.max_unpacked_size), gt=0)
    max_nodes: int = Field(default=Limits.max_nodes, gt=0)
    max_nesting_depth: int = Field(default=Limits.max_nesting_depth, gt=0)
    max_validation_size: ByteSize = Field(default=ByteSize(Limits.max_validation_size), gt=0)
    job_memory_limit: ByteSize = Field(default=ByteSize(8 * GIB), gt=0)
    job_time_limit: float = Field(default=1800, gt=0, allow_inf_nan=False)

    redis_url: SecretStr | None = None
    storage_url: str | None = None

    @property
    def patience(self) -> float:
        """The part of the drain time in which work may go on. The rest is for stopping it."""
        return self.drain_time - min(2, self.drain_time / 2)

    @property
    def limits(self) -> Limits:
        return Limits(**{limit.name: math.ceil(getattr(self, limit.name)) for limit in fields(Limits)})


def variable(field: str) -> str:
    return PREFIX + field.upper()
