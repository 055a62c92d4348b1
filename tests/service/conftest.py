from concurrent.futures import ThreadPoolExecutor

import pytest

from service.harness import serve


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server with the default settings, shared by the tests that do it no harm."""
    with serve(tmp_path_factory.mktemp("server")) as server:
        yield server


@pytest.fixture
def background():
    """`background(function, *arguments)` gives a future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)
