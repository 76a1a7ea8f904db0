from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.api.conftest import POOLS, api, apis, ours, theirs  # noqa: F401
from tests.harness.browser import chromium, sign_in
from tests.harness.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(name="settings")
def _settings():
    return {"pools": POOLS}


@pytest.fixture(scope="session")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser):
    """Opens the console in a browser profile of its own. None may throw, break its CSP or ask another host."""
    contexts, troubles = [], []

    def open_tab(url, token=None, view="/", **options):
        contexts.append(context := browser.new_context(**options))
        context.set_default_timeout(PATIENCE * 1000)
        context.asked, hosts = [], ("", urlsplit(url).netloc)
        context.on("request", lambda request: context.asked.append(request.url))
        context.on("weberror", lambda error: troubles.append(error.error))
        page = context.new_page()
        page.on("console", lambda message: "Content Security Policy" in message.text and troubles.append(message))
        page.on("request", lambda request: urlsplit(request.url).netloc in hosts or troubles.append(request.url))
        page.goto(url if "#" in url else f"{url}/#{view}")
        if token:
            sign_in(page, token)
        return page

    yield open_tab
    for context in contexts:
        context.close()
    assert not troubles


@pytest.fixture
def admin(api, tab):  # noqa: F811
    """Opens a view as the admin."""
    return lambda view="/", **options: tab(api.url, api.admin.token, view, **options)
