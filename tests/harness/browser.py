"""The machine's own Chromium, which may reach nothing but loopback."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, sync_playwright

_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    if not (program := shutil.which(os.environ.get("CHROMIUM", "chromium"))):
        raise FileNotFoundError("no `chromium` is on the PATH; install your system's, or name another in CHROMIUM")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_FLAGS) as browser:
        yield browser


def sign_in(page: Page, token: str) -> None:
    page.get_by_label("Kubernetes token").fill(token)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_role("navigation").wait_for()
