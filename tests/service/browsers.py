"""Headless Chromium and Firefox, watched for anything that a page must never do."""

import os
import re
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
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-first-run",
]
# Playwright's own profile already turns off updates, telemetry and safe browsing.
_QUIET_FIREFOX = {
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "network.captive-portal-service.enabled": False,
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}


def chromium():
    return _launched("chromium", executable_path=_program("chromium"), args=_QUIET)


def firefox():
    """A stock Firefox, which Playwright drives by WebDriver BiDi."""
    return _launched(
        "firefox",
        executable_path=_program("firefox"),
        channel="moz-firefox",
        firefox_user_prefs=_QUIET_FIREFOX,
        # Without this variable, a released Firefox ignores `services.settings.server`.
        env=os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"},
    )


def _program(name):
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


@contextmanager
def _launched(engine, **options):
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright[engine].launch(**options)


@contextmanager
def visit(browser, server, refusals="4"):
    """A new tab, and the addresses it asks for. It must stay on the server and break no rule.

    `refusals` is a pattern for the start of the error statuses that it may meet.
    """
    requested, faults = [], []
    with browser.new_context(base_url=server.url) as context:
        context.set_default_timeout(PATIENCE * 1000)
        context.on("request", lambda request: requested.append(request.url))
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda message: faults.append(message.text))
        yield page, requested
    assert requested
    assert [url for url in requested if not url.startswith((f"{server.url}/", "blob:"))] == []
    # Chromium logs each refused request. Whatever the page's policy blocks is logged too.
    faults = [fault for fault in faults if not re.search(f"with a status of ({refusals})", fault)]
    assert not faults, faults
