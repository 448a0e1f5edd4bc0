import pytest
import responses

from scaling.services.secret import KEY_VARIABLES


@pytest.fixture
def api(monkeypatch):
    """Mocked HTTP, with no key in the environment."""
    for name in KEY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with responses.RequestsMock() as mock:
        yield mock


@pytest.fixture
def flops_api(api):
    """Make an address answer as the FLOPs API does when it gets no key."""

    def greet(url):
        api.get(f"{url}/budget", status=404, json={"detail": "Not Found"})
        keyless = [responses.matchers.query_param_matcher({})]
        body = {"detail": [{"loc": ["query", "api_key"], "msg": "Field required"}]}
        api.get(f"{url}/total_flops_used", status=422, json=body, match=keyless)

    return greet


@pytest.fixture
def pauses():
    return []
