import pytest

from support.chromium import TIMEOUT_MS, open_browser


@pytest.fixture(scope="module")
def browser():
    """It is not kept between modules, since Playwright's event loop would stop asyncio tests."""
    with open_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=TIMEOUT_MS)
    return expect
