"""Headless Chromium, watched for anything that a page must never do."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.servers import PATIENCE, unavailable

_QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@contextmanager
def chromium():
    if not (program := shutil.which("chromium")):
        unavailable("chromium is not on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=_QUIET)


@contextmanager
def visit(browser, server):
    """A new tab, and the addresses it asks for. It must stay on the server and break no rule."""
    requested, faults = [], []
    with browser.new_context(base_url=server.url) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.on("request", lambda request: requested.append(request.url))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        yield page, requested
    assert requested
    assert [url for url in requested if not url.startswith(f"{server.url}/")] == []
    # Chromium logs each refused request. Whatever the page's policy blocks is logged too.
    faults = [fault for fault in faults if "responded with a status of 4" not in fault]
    assert not faults, faults
