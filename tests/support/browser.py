"""Chromium, where it is installed, with no way out of this machine."""

import os
import shutil

import pytest

# By how much the page is wider than the screen, how many names are cut off, and which texts overprint others.
MISFITS = """() => {
  const lines = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  while (texts.nextNode()) {
    const text = texts.currentNode, range = new Range(), parent = text.parentElement;
    if (!text.data.trim() || !parent.checkVisibility() || parent.closest("title, select, .skip")) continue;
    range.selectNodeContents(text);
    // What its frame clips is not drawn.
    const frame = (parent.closest(".box span, label") ?? document.body).getBoundingClientRect();
    for (const {left, right, top, bottom} of range.getClientRects()) {
      const inset = (bottom - top) / 4;  // A line's box is taller than its letters.
      if (top + inset > frame.bottom) continue;
      lines.push({text, left, right: Math.min(right, frame.right), top: top + inset, bottom: bottom - inset});
    }
  }
  const overlap = (a, b) => a.text !== b.text && Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
    && Math.min(a.bottom, b.bottom) > Math.max(a.top, b.top);
  return {
    overflow: document.documentElement.scrollWidth - document.documentElement.clientWidth,
    cut: [...document.querySelectorAll("bdi")].filter(name => name.checkVisibility() && (
      name.scrollWidth > name.clientWidth + 1 || name.getBoundingClientRect().right > innerWidth)).length,
    overprinted: lines.filter(a => lines.some(b => overlap(a, b))).map(line => line.text.data).slice(0, 4),
  };
}"""
FITS = {"overflow": 0, "cut": 0, "overprinted": []}
UNFOLD = "document.querySelectorAll('details').forEach(part => part.open = true)"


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
