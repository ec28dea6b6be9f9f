"""Runs scenarios in the dashboard, all in one browser.

Usage: browser BINARY GROUP [SCENARIO...]
       browser BINARY mirror HTTP_PORT FOLDER DATABASE
"""

import shutil
import sys
import traceback

import freshness
import funnel
import mirrors
import statements
from playwright.sync_api import Browser, expect, sync_playwright
from scene import TIMEOUT_MS, dashboard, serving

GROUPS = {
    "funnel": funnel.SCENARIOS,
    "freshness": freshness.SCENARIOS,
    "statements": statements.SCENARIOS,
}
PASSWORD = "sesame"
QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def run_group(browser: Browser, binary: str, group: str, names: list[str]) -> bool:
    """Each scenario gets a server of its own. One that fails stops no other."""
    has_passed = True
    for scenario in GROUPS[group]:
        if names and scenario.__name__ not in names:
            continue
        try:
            with (
                serving(binary, PASSWORD) as server,
                dashboard(browser, server.http_port, password=PASSWORD) as page,
            ):
                scenario(page, server)
        except Exception:
            print(f"{scenario.__name__} failed: {traceback.format_exc()}", file=sys.stderr)
            has_passed = False
    return has_passed


def main(binary: str, group: str, *arguments: str) -> None:
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        if group == "mirror":
            mirrors.run(browser, binary, *arguments)
        elif not run_group(browser, binary, group, list(arguments)):
            sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
