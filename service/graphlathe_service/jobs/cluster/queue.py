"""The RQ queue that replicas and workers share."""

from redis import Redis
from redis.backoff import NoBackoff
from redis.retry import Retry
from rq import Queue
from rq.serializers import JSONSerializer

from graphlathe_service.settings import Settings

_TIMEOUT_SECONDS = 5


def open_queue(settings: Settings) -> Queue:
    """Connects at the first use."""
    assert settings.redis_url
    connection = Redis.from_url(
        settings.redis_url.get_secret_value(),
        socket_connect_timeout=_TIMEOUT_SECONDS,
        socket_timeout=_TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 1),  # replaces a connection that a restart has closed
    )
    return Queue("graphlathe", connection=connection, serializer=JSONSerializer)
