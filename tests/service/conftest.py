from concurrent.futures import ThreadPoolExecutor

import pytest

from service.cluster import cluster
from service.harness import serve


@pytest.fixture(scope="session")
def embedded(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server"), workers=2) as server:
        yield server


@pytest.fixture(scope="session")
def clustered(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster")) as server:
        yield server


@pytest.fixture(scope="session")
def server(request):
    """A service shared by the tests that do it no harm. It is embedded, unless the test is `on_both_back_ends`."""
    return request.getfixturevalue(getattr(request, "param", "embedded"))


@pytest.fixture
def background():
    """`background(function, *arguments)` gives a future."""
    pool = ThreadPoolExecutor()
    yield pool.submit
    pool.shutdown(wait=False)
