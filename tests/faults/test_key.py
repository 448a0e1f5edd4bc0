"""A marker key goes through whole jobs and their failures, and must turn up nowhere."""

import logging
import socketserver
import threading
import traceback

import pytest

from scaling.errors import ScalingError
from scaling.services.remote import open_url
from simulator.server import Faults, serving
from simulator.worlds import load_world

# No encoding changes the letters, so looking for them finds the key in any spelling.
MARK = "MARKERq7Zx"
KEY = f"ssh-rsa AAAA+{MARK}/{MARK}== {MARK}@laptop"


@pytest.fixture(autouse=True)
def logs(caplog, capfd):
    for name in "", "urllib3", "simulator":
        caplog.set_level(logging.DEBUG, name)
    yield caplog
    records = caplog.get_records("call")
    assert any(record.name.startswith("urllib3") for record in records)
    assert MARK not in repr([vars(record) for record in records]) + "".join(capfd.readouterr())


@pytest.mark.parametrize("name", ["chinchilla", "queue"])
def test_a_whole_job_under_faults_leaves_no_trace_of_the_key(cli, tmp_path, name):
    faults = Faults(throttle=0.005, error=0.005, garble=0.005, lose=0.05)
    with serving(load_world(name), faults=faults) as server:
        results = [
            cli(*words, env={"CS336_API_KEY": KEY})
            for words in (
                ["run", "--service", server.url, "--yes", "--study", "s", "--strategy", "isoflop"],
                ["query", "history", "--study", "s", "--json"],
                ["export", "s"],
            )
        ]
    assert [result.exit_code for result in results] == [0, 0, 0]
    assert not any(MARK in result.output for result in results)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert "ledger.sqlite" in {path.name for path in files}
    assert not any(MARK.encode() in bytes(path) + path.read_bytes() for path in files)


@pytest.mark.parametrize("name", ["chinchilla", "queue"])
def test_a_refused_key_is_not_repeated(cli, name):
    with serving(load_world(name), keys=["another"]) as server:
        result = cli("run", "--service", server.url, "--yes", env={"CS336_API_KEY": KEY})
    assert result.exit_code == 1
    assert "does not accept the key" in result.stderr
    assert MARK not in result.output


@pytest.mark.parametrize(
    "template",
    [
        b"",
        b"%s\r\n\r\n",
        b"HTTP/1.0 200 OK\r\nno colon %s\r\n\r\n",
        b"HTTP/1.0 500 %s\r\n\r\n",
        b"HTTP/1.0 400 Bad\r\n\r\n%s",
        b"HTTP/1.0 302 Found\r\nLocation: %s\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n%s\r\n",
        b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n%s",
    ],
    ids=["hang-up", "status", "header", "phrase", "body", "redirect", "chunk", "gzip"],
)
def test_a_broken_server_that_echoes_the_request_cannot_leak_the_key(template):
    class Echo(socketserver.StreamRequestHandler):
        def handle(self):
            line = self.rfile.readline().strip()
            while self.rfile.readline().strip():
                pass
            keyless = b'HTTP/1.0 404 No\r\n\r\n{"message": "No api_key"}'
            self.wfile.write(template.replace(b"%s", line) if b"api_key" in line else keyless)

    with socketserver.TCPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_address[1]}"
        try:
            with pytest.raises(ScalingError) as caught:
                open_url(url, KEY, sleep=lambda seconds: None).used()
        finally:
            server.shutdown()
    assert caught.value.__context__ is None
    assert MARK not in "".join(traceback.format_exception(caught.value))
