"""Strangers' text stays text, and only the operator's own requests get through."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlencode

import pytest
from browser import Browser

from server import Server

HOSTILE = '</pre></textarea>"><img src=x onerror=alert(1)><script>alert(2)</script>'
TOKEN = "a token for the tests"


@pytest.fixture
def replicas(tmp_path_factory: pytest.TempPathFactory) -> Iterator[list[Server]]:
    token_file: Path = tmp_path_factory.mktemp("token") / "token"
    token_file.write_text(f"{TOKEN}\n")
    servers = [Server(tmp_path_factory.mktemp("replica"), "--admin-token-file", str(token_file)) for _ in range(2)]
    yield servers
    for server in servers:
        server.stop()


def form_token(page: bytes) -> str:
    return str(re.findall(r'name="form_token" value="(\w+)"', page.decode())[0])


def test_a_hostile_body_stays_text(server: Server, browser: Browser) -> None:
    key = server.new_key()
    raw = f"{HOSTILE}\u202e\x1b[2J".encode() + b"\xff"
    broken = server.deliver("segmentio", key, raw, {"X-Note": HOSTILE})
    dead = server.deliver("segmentio", key, {"type": HOSTILE, HOSTILE: 1})
    stored = server.deliver("segmentio", key, {"type": "identify", "userId": HOSTILE})
    server.wait_for("/events?app=shop", "identify")
    server.wait_for("/groups", "2 open letters")
    pages = ["/", "/groups", "/letters", "/filter?connector=segmentio", "/events?app=shop", f"/receipt?id={stored}"]
    echoes = [f"/{page}?{urlencode({'connector': HOSTILE})}" for page in ["letters", "filter", "discard"]]
    for path in [*pages, *echoes, f"/letters/{dead}", f"/letters/{broken}"]:
        browser.open(server, path)
        assert "<img src=x onerror=alert(1)>" in browser.text(), path
        assert browser.all("main img, main script") == [], path
    assert browser.text("pre") == f"{HOSTILE}U+202EU+001B[2J\ufffd"

    download = server.console(f"/letters/{broken}/body.bin")
    assert download.body == raw
    assert download.headers["Content-Type"] == "application/octet-stream"
    assert download.headers["Content-Disposition"].startswith("attachment")


def test_the_policy_stops_an_inline_script(server: Server, browser: Browser) -> None:
    browser.open(server, "/")
    browser.driver.execute_script("document.body.setAttribute('onclick', 'document.title = 1'); document.body.click()")
    assert browser.driver.title != "1"
    browser.until(lambda: any("Content Security Policy" in complaint for complaint in browser.complaints()))


def test_no_answer_may_be_cached_sniffed_or_framed(server: Server) -> None:
    for path, status in [("/", 200), ("/assets/console.js", 200), ("/nowhere", 404), ("/letters?since=never", 400)]:
        reply = server.console(path)
        assert reply.status == status
        assert reply.headers["Cache-Control"] == "no-store"
        assert reply.headers["X-Content-Type-Options"] == "nosniff"
        assert reply.headers["Referrer-Policy"] == "same-origin"
        assert "frame-ancestors 'none'" in reply.headers["Content-Security-Policy"]


def test_without_a_token_only_loopback_names_are_answered(server: Server) -> None:
    for host in ["localhost:9", "127.0.0.1", "[::1]:8000"]:
        assert server.console("/", headers={"Host": host}).status == 200
    for foreign in [{"Host": "console.example"}, {"Origin": "http://site.example"}, {"X-Forwarded-For": "192.0.2.1"}]:
        reply = server.console("/", headers=foreign)
        assert (reply.status, b"--admin-token-file" in reply.body) == (403, True)
        assert server.console("/metrics", headers=foreign).status == 200


def test_an_action_cannot_be_forged(server: Server) -> None:
    form = f"name=forged&form_token={form_token(server.console('/apps').body)}"
    for headers in [{"Origin": "http://site.example"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}]:
        assert server.console("/apps", form, headers).status == 403
    for tokenless in ["name=forged", f"name=forged&form_token={'0' * 64}"]:
        assert server.console("/apps", tokenless).status == 403
    assert b"forged" not in server.console(f"/apps?{form}").body
    assert server.console("/apps", form, {"Origin": f"http://{server.admin}"}).status == 200
    assert server.logged("action") == ["action refused or failed"] * 5 + ["create app"]


def test_with_a_token_every_page_needs_it(replicas: list[Server], browser: Browser) -> None:
    server, other = replicas
    bearer = {"Authorization": f"Bearer {TOKEN}", "Host": "console.example"}
    for path in ["/", "/apps", "/letters", "/jobs"]:
        assert server.console(path).status == 401
        assert server.console(path, headers={"Authorization": "Bearer wrong"}).status == 401
        assert server.console(path, headers=bearer).status == 200
    assert server.console("/healthz").status == 200
    form = f"name=shop&form_token={form_token(server.console('/apps', headers=bearer).body)}"
    assert server.console("/apps", form).status == 401
    assert server.console("/apps", form, {**bearer, "Origin": "https://site.example"}).status == 403
    assert other.console("/apps", form, {**bearer, "Origin": "https://console.example"}).status == 200

    browser.open(server, "/connectors")
    browser.fill("Admin token", "wrong")
    browser.press("Sign in")
    assert "not the admin token" in browser.text()
    browser.fill("Admin token", TOKEN)
    browser.press("Sign in")
    assert browser.text("h1") == "Connectors"
    [cookie] = browser.driver.get_cookies()
    assert (cookie["httpOnly"], cookie["sameSite"], TOKEN in cookie["value"]) == (True, "Strict", False)
    assert TOKEN not in server.log.read_text()

    browser.open(other, "/apps")
    browser.press("Sign out")
    assert browser.text("h1") == "Sign in"
