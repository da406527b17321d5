"""The machine's own Chromium, so that no browser is downloaded."""

import re
import shutil
from contextlib import contextmanager
from urllib.parse import urlencode

TIMEOUT_MS = 60_000

# Without these, Chromium calls home. Playwright adds the rest, and a new profile.
_OFFLINE = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def open_browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=_OFFLINE)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def opened(browser, daemon, tolerated="$^", selection=(), size=(1440, 900), **options):
    """The daemon's page. Any error in its console, or a request elsewhere, fails the test."""
    origin, complaints = f"http://{daemon.http}/", []
    with browser.new_context(viewport={"width": size[0], "height": size[1]}, **options) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda r: r.url.startswith(origin) or complaints.append(r.url))
        page.goto(f"{origin}#{urlencode(selection)}")
        page.wait_for_selector("#map svg")
        yield page
    assert not [text for text in complaints if not re.search(tolerated, text)]


def boxes(page, parents, children):
    """Read in one step, since a refresh replaces the elements."""
    script = """([parents, children]) => [...document.querySelectorAll(parents)].map(parent =>
        [...parent.querySelectorAll(children)].map(one => one.getBoundingClientRect().toJSON()))"""
    return page.evaluate(script, [parents, children])


def overflowing(page):
    """The text of whatever is wider than the window, or is clipped at the side of its box."""
    script = """() => [...document.querySelectorAll('html, main *:not(svg, svg *, #map)')]
        .filter(one => one.clientWidth && one.scrollWidth > one.clientWidth + 1)
        .map(one => `${one.tagName} ${one.className}: ${one.textContent.slice(0, 60)}`)"""
    return page.evaluate(script)


def search(page, text):
    page.locator("#find input").fill(text)
    page.keyboard.press("Enter")
