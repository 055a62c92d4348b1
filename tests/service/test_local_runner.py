import asyncio
from contextlib import suppress
from unittest.mock import Mock

import pytest

from graphlathe_service.jobs.local import LocalRunner
from graphlathe_service.settings import Settings


class AlwaysChecking(LocalRunner):
    """A real worker's limits are checked too seldom for a test to meet that moment."""

    async def _supervise(self, folder):
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(0):
                    await asyncio.Event().wait()


@pytest.mark.parametrize("turns", range(1, 7))
def test_a_cancellation_that_meets_a_check_of_the_limits_is_not_lost(turns):
    folder = Mock(id="job")

    async def cancel():
        runner = AlwaysChecking(Settings(), Mock(folder=lambda _: folder))
        await runner.submit("job")
        for _ in range(turns):
            await asyncio.sleep(0)
        await asyncio.wait_for(runner.cancel("job", "reason"), 10)

    asyncio.run(cancel())
    folder.finish.assert_called_once_with("cancelled", error="reason")
