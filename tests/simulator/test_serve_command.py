import subprocess
import sys

import pytest

from scaling.services.remote import open_url


def test_the_first_line_is_the_url_and_the_log_holds_no_key():
    words = [
        "serve",
        "--api",
        "queue",
        "--port",
        "0",
        "--key",
        "MARKER",
        "--fault",
        "error=0.3",
        "--verbose",
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-m", "scaling", *words], **pipes) as server:
        try:
            url = server.stdout.readline().strip()
            service = open_url(url, "MARKER", sleep=lambda seconds: None)
            assert url.startswith("http://127.0.0.1:")
            assert (service.terms.space.unit, service.terms.simulated) == ("seconds", True)
            assert service.history() == []
        finally:
            server.terminate()
        log = server.communicate()[1]
    assert "GET /experiments: 200" in log
    assert "MARKER" not in log


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--api flops --world queue", "served by --api queue"),
        ("--world nowhere", "no world 'nowhere'"),
        ("--fault lose", "NAME=VALUE"),
        ("--fault flood=1", "'flood' is not one of"),
        ("--fault lose=nan", "probabilities"),
    ],
)
def test_a_mistake_gets_a_sentence(cli, words, message):
    result = cli("serve", "--port", 0, *words.split())
    assert result.exit_code
    assert message in result.stderr
