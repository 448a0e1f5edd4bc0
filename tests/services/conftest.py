import pytest
import responses

from scaling.services.remote import KEY_VARIABLES


@pytest.fixture
def api(monkeypatch):
    """Mocked HTTP, with no key in the environment."""
    for name in KEY_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    with responses.RequestsMock() as mock:
        yield mock


@pytest.fixture
def pauses():
    return []
