from collections.abc import Iterator
from pathlib import Path

import pytest
from browser import Browser

from server import Server


@pytest.fixture
def server(tmp_path: Path) -> Iterator[Server]:
    started = Server(tmp_path)
    yield started
    started.stop()


@pytest.fixture(scope="session")
def browsers() -> Iterator[dict[bool, Browser]]:
    started: dict[bool, Browser] = {}
    yield started
    for each in started.values():
        each.driver.quit()


@pytest.fixture
def browser(request: pytest.FixtureRequest, browsers: dict[bool, Browser]) -> Iterator[Browser]:
    """With JavaScript, unless the test's parameter is False. Any test fails on a policy violation."""
    javascript = getattr(request, "param", True)
    if javascript not in browsers:
        browsers[javascript] = Browser(javascript=javascript)
    yield browsers[javascript]
    browsers[javascript].driver.get("about:blank")
    assert browsers[javascript].complaints() == []
