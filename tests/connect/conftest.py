import pytest

from tests.connect.server import connect_server, connect_session


@pytest.fixture(scope="session")
def connect_url(tmp_path_factory):
    with connect_server(tmp_path_factory.mktemp("connect")) as url:
        yield url


@pytest.fixture(scope="module")
def connect(connect_url):
    """A Spark Connect session with three slots. A module cannot use `spark` as well."""
    with connect_session(connect_url) as session:
        yield session
