"""One `hookmill serve` for the whole run, and a new app for each test."""

import subprocess
import time
import uuid
from collections.abc import Iterator

import pytest
from hookmill import App, Server


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    server = Server(tmp_path_factory.mktemp("hookmill"))
    log = server.folder / "serve.log"
    with log.open("wb") as output:
        process = subprocess.Popen([server.binary, "serve"], env=server.environment, stdout=output, stderr=output)
    try:
        deadline = time.monotonic() + 60
        while not server.is_ready():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield server
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def app(server: Server) -> App:
    name = uuid.uuid4().hex
    return App(server, name, server.json_of("app", "new", name)["accessKey"])
