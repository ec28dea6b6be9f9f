"""The card of mirrors."""

import re
from typing import Any

from playwright.sync_api import Browser, Page, Route, expect
from scene import Server, dashboard, expect_to_fit_a_phone, refresh, writes


def follows(page: Page, database: str) -> None:
    patterns = [database, "following", "^postgres", "^[0-9A-F]+/[0-9A-F]+", r"\d m?s$", r"\d"]
    patterns += [r"^\d+\.\d\d\u00d7$", r"\d .?B$"]
    cells = page.locator("#mirrors td[data-label]")
    expect(cells).to_have_text([re.compile(pattern) for pattern in patterns])
    expect(page.locator("#mirrors .tag")).to_have_class("tag good")
    expect(writes(page, f"{database}.t").first).to_be_visible()
    expect_to_fit_a_phone(page)


def tells_its_troubles(page: Page) -> None:
    """These states pass too quickly to be caught, so they are put into the server's answer."""
    record: dict[str, Any] = {"waiting": [["big", "new"], ["odd", "it has no key"]]}
    status: dict[str, Any] = {"phase": "copying", "copies": [["big", 2500, 10_000]]}

    def amend(route: Route) -> None:
        overview = route.fetch().json()
        overview["mirrors"][0] |= record
        overview["mirrors"][0]["status"] |= status
        route.fulfill(json=overview)

    card = page.locator("#mirrors")
    page.route("**/api/overview*", amend)
    refresh(page)
    expect(card).to_contain_text("Copying big: 2,500 rows of about 10,000")
    expect(card.locator("li")).to_have_text(["Table odd cannot be read. it has no key"])

    record = {"differences": 2}
    status = {"phase": "stopped", "error": "<b>the slot is gone</b>"}
    refresh(page)
    expect(card.locator(".tag")).to_have_class("tag bad")
    expect(card.locator("li")).to_contain_text(["stopped. <b>the slot is gone</b>", "2 times"])
    expect_to_fit_a_phone(page)
    page.unroute_all(behavior="wait")


def run(browser: Browser, binary: str, port: str, folder: str, database: str) -> None:
    with dashboard(browser, int(port)) as page:
        follows(page, database)
        tells_its_troubles(page)
    other = Server(binary, folder, "")
    try:
        with dashboard(browser, other.http_port) as page:
            patterns = [database, "not run by this server", "^postgres", "^[0-9A-F]+/[0-9A-F]+"]
            patterns += ["^\u2013$"] * 4
            cells = page.locator("#mirrors td[data-label]")
            expect(cells).to_have_text([re.compile(pattern) for pattern in patterns])
    finally:
        other.stop()
