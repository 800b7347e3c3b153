"""Chromium, where it is installed, with no way out of this machine."""

import os
import shutil

import pytest

# The names that are cut off or wider than the screen, and by how much the page is.
MISFITS = """() => ({
  overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
  cut: [...document.querySelectorAll("bdi")].filter(name => name.checkVisibility() && (
    name.scrollWidth > name.clientWidth + 1 || name.getBoundingClientRect().right > innerWidth)).length,
})"""
FITS = {"overflow": 0, "cut": 0}


@pytest.fixture(scope="module")
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("TKGRL_REQUIRE_BROWSER") else pytest.skip)("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        only_here = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield (
            browser := driver.chromium.launch(executable_path=program, args=[only_here, "--no-proxy-server"])
        )
        browser.close()


@pytest.fixture
def page(chromium):
    """A tab 390 px wide. A script's error, or a breach of the security policy, fails the test."""
    tab, faults = chromium.new_page(viewport={"width": 390, "height": 800}), []
    tab.on("pageerror", lambda error: faults.append(error))  # Older Playwrights refuse a built-in.
    tab.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    yield tab
    tab.close()
    assert not faults


MARKUP = '"><img src=x onerror=alert(1)></style><script>x</script>{{ 7*7 }}\x1b[2J\uffff'
