"""What a user does on the page."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

AXE = Path(__file__).parents[2] / "node_modules" / "axe-core" / "axe.min.js"
needs_axe = pytest.mark.skipif(not AXE.exists(), reason="axe-core is not installed: run npm ci")


def add(page, name):
    page.get_by_role("combobox", name="Add a symptom").fill(name)
    page.keyboard.press("Enter")


def shows(page, server, **request):
    answer = server.post("/predict", json=request).json()
    risk = answer["probability"]
    shown = "<0.1%" if risk < 0.001 else ">99.9%" if risk > 0.999 else f"{risk:.1%}"
    expect(page.locator("#result[aria-busy=false] #probability")).to_have_text(shown)
    return answer


def reveal(page):
    page.get_by_role("button", name="Show the result for the other findings alone").click()


def assert_accessible(page, width):
    """The page must have been opened with the script `AXE`."""
    found = page.evaluate("axe.run({iframes: false})")["violations"]
    serious = [each for each in found if each["impact"] in ("serious", "critical")]
    faults = [(each["id"], each["nodes"][0]["html"]) for each in serious]
    assert faults == [], faults
    assert page.locator("html").evaluate("each => each.scrollWidth") == width
