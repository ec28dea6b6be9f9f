"""Scenarios in the dashboard. Usage: browser.py SCENARIO ARGUMENT HTTP_PORT MYSQL_PORT"""

import contextlib
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from typing import Any

import pymysql
from playwright.sync_api import Locator, Page, expect, sync_playwright

SCENARIO, ARGUMENT, HTTP_PORT, MYSQL_PORT = sys.argv[1:]
ORIGIN = f"http://127.0.0.1:{HTTP_PORT}/"
PASSWORD = "sesame" if SCENARIO == "hostile" else ""
TIMEOUT_MS = 120_000
QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
PIXELS_OF_COLOUR = """(canvas, name) => {
    const wanted = getComputedStyle(canvas).getPropertyValue(`--${name}`).trim();
    const [r, g, b] = [1, 3, 5].map((at) => parseInt(wanted.slice(at, at + 2), 16));
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let found = 0;
    for (let at = 0; at < data.length; at += 4) {
        found += data[at] === r && data[at + 1] === g && data[at + 2] === b;
    }
    return found;
}"""
PRESS_AND_MARK = """() => {
    const button = document.querySelector("#tables button");
    button.dispatchEvent(new PointerEvent("pointerdown", { bubbles: true }));
    button.id = "pressed";
}"""


def sql(*statements: str) -> list[Any]:
    """Runs the statements on a new connection, and gives the rows of the last."""
    connection = pymysql.connect(
        host="127.0.0.1", port=int(MYSQL_PORT), user="root", password=PASSWORD, autocommit=True
    )
    with connection, connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
        return list(cursor.fetchall())


@contextlib.contextmanager
def dashboard() -> Iterator[Page]:
    """The open page. Any script error, dialog or request to elsewhere fails the scenario."""
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    faults: list[object] = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(http_credentials={"username": "root", "password": PASSWORD})
        page.set_default_timeout(TIMEOUT_MS)
        expect.set_options(timeout=TIMEOUT_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda line: faults.append(line.text) if line.type == "error" else None)
        requests: list[str] = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(ORIGIN)
        try:
            yield page
        finally:
            browser.close()
            faults += [url for url in requests if not url.startswith(ORIGIN)]
            assert not faults, faults


def writes(page: Page, text: str) -> Locator:
    return page.locator("#writes .write", has_text=text)


def activate(control: Locator) -> None:
    """By keyboard: a late answer can move a control from under the mouse in mid-click."""
    expect(control).to_be_enabled()
    control.press("Enter")


def expect_outcomes(page: Page, **blocks: int) -> None:
    for outcome, count in blocks.items():
        expect(page.locator(f"[data-outcome={outcome}] b")).to_have_text(f"{count:,}")
        assert page.locator("#map").evaluate(PIXELS_OF_COLOUR, outcome) > 0, (
            f"no {outcome} is drawn"
        )
    expect(page.locator("[data-outcome]")).to_have_count(len(blocks))


def expect_no_sideways_scrolling(page: Page) -> None:
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def funnel(page: Page) -> None:
    # The empty page's own example is the workload.
    expect(page.locator("#connect")).to_contain_text(f"-P {MYSQL_PORT}")
    create, load, upsert = page.locator("#welcome pre").last.inner_text().splitlines()
    sql(create, load, "TRUNCATE TABLE system.metrics", upsert)
    counted = {
        name.removeprefix("fuse_replace_into_"): int(value)
        for name, value in sql(
            "SELECT metric, value FROM system.metrics "
            "WHERE metric LIKE 'fuse_replace_into_%' AND labels = '{}'"
        )
    }
    assert len(counted) == 16, counted

    writes(page, "INSERT").click()
    expect(page.locator("#write")).to_contain_text("The table was empty")
    expect_outcomes(page, appended=50)
    writes(page, "REPLACE").click()
    expect(page.locator("#write")).to_contain_text("Pruning worked. 47 of 50 blocks")
    kept = counted["block_number_after_pruning"]
    searched = kept - counted["block_number_bloom_pruned"]
    steps = {
        "Input": counted["original_row_number"],
        "Within key bounds": counted["row_number_after_table_level_pruning"],
        "In the table": 50,
        "After range pruning": kept,
        "After the key index": searched,
        "With a match": searched - counted["block_of_zero_row_deleted"],
        "Dropped": counted["whole_block_deletion"],
        "Rewritten": counted["block_number_totally_loaded"],
        "Masked": counted["block_number_masked"],
    }
    for step, value in steps.items():
        expect(page.locator(f'[data-step="{step}"] .number')).to_have_text(f"{value:,}")
    activate(page.get_by_text("All counters"))
    for name, value in counted.items():
        expect(page.locator(f"[data-counter={name}] dd")).to_have_text(f"{value:,}")
    expect(page.locator("[data-stage] .number")).to_have_text([re.compile(r"\d (ms|s)$")] * 8)
    outcomes = {
        "kept": 50 - steps["With a match"],
        "dropped": steps["Dropped"],
        "rewritten": steps["Rewritten"],
        "masked": steps["Masked"],
        "survivors": counted["block_number_write"],
        "appended": 2,
    }
    expect_outcomes(page, **outcomes)
    expect(page.locator('[data-chart="Rows written"]')).to_contain_text("520,000 in all")
    expect(page.locator('[data-chart="Write time"]')).to_contain_text("p99")

    # The address names the write, and the map is drawn in the other scheme's colours too.
    page.emulate_media(color_scheme="dark")
    writes(page, "REPLACE").press("ArrowDown")
    expect_outcomes(page, appended=50)
    page.reload()
    expect(page.locator("#write h2")).to_have_text("INSERT t")
    writes(page, "INSERT").press("ArrowUp")
    expect_outcomes(page, **outcomes)
    expect_no_sideways_scrolling(page)
    advice(page)


def advice(page: Page) -> None:
    upsert = "REPLACE INTO events ON (id) VALUES (2000, 9999)"
    sql(
        "CREATE TABLE events (id BIGINT, day BIGINT) CLUSTER BY (day) row_per_block = 250",
        "INSERT INTO events SELECT number * 1237 % 4000, number FROM numbers(4000)",
        upsert,
    )
    writes(page, "events").first.wait_for()
    writes(page, "events").filter(has_text="REPLACE").click()
    remark = page.locator(".advice li", has_text="conflict key is unrelated to the cluster key")
    expect(remark).to_contain_text("Bounds kept 16 of 16 blocks, and 1 held a match")
    activate(page.get_by_role("button", name="Conflict key"))
    expect(page.locator("#map-key")).to_contain_text("(id)")
    expect(page.locator("#map-last")).to_have_text("3999")

    # Following the advice helps.
    sql(*remark.locator("code").inner_text().removesuffix(";").split("; "), upsert)
    expect(writes(page, "events")).to_have_count(3)
    writes(page, "events").first.click()
    expect(page.locator(".advice")).to_contain_text("Pruning worked. 15 of 16 blocks")


def hostile(page: Page) -> None:
    name, value = ARGUMENT, "<script>alert(2)</script>"
    table = f"`{name}`.`{name}`"
    sql(
        f"CREATE DATABASE `{name}`",
        f"CREATE TABLE {table} (`{name}` STRING PRIMARY KEY)",
        f"REPLACE INTO {table} VALUES ('{value}')",
    )
    page.locator("#writes .write").click()
    page.reload()
    expect(page.locator("#write h2")).to_have_text(f"REPLACE {name}.{name}")
    expect(page.locator("#write header")).to_contain_text(f"key ({name})")
    expect(page.locator("#map-first")).to_have_text(f"'{value}'")
    activate(page.locator("#tables button"))
    expect(page.locator("#map-summary")).to_contain_text("Now")
    expect(page.locator("#writes .write")).to_contain_text(name)

    slow = f"SELECT count(*), '{value}' FROM numbers(1000000000000) WHERE number % 7 = 9"

    def run_until_killed() -> None:
        with contextlib.suppress(pymysql.MySQLError):
            sql(slow)

    threading.Thread(target=run_until_killed, daemon=True).start()
    cells = page.locator("#queries tbody td")
    expect(cells.last).to_have_text(slow)
    assert page.locator("main img, main script").count() == 0
    expect_no_sideways_scrolling(page)
    sql(f"KILL '{cells.first.inner_text()}'")
    expect(page.locator("#queries")).to_contain_text("Nothing is running")

    # A refresh leaves a pressed button in place until it is let go.
    button = page.locator("#tables button")
    button.evaluate(PRESS_AND_MARK)
    sql(f"REPLACE INTO {table} VALUES ('another')")
    expect(page.locator("#writes .write")).to_have_count(2)
    expect(button).to_have_id("pressed")
    button.dispatch_event("pointerup")
    expect(button).not_to_have_id("pressed")


def large(page: Page) -> None:
    sql(
        "SET enable_auto_upkeep = 0",
        "CREATE TABLE t (id INT PRIMARY KEY) row_per_block = 1",
        "INSERT INTO t SELECT number FROM numbers(10000)",
        "REPLACE INTO t VALUES (7777)",
    )
    writes(page, "REPLACE").click()
    expect_outcomes(page, kept=9999, dropped=1, appended=1)
    expect(page.locator("#map-last")).to_have_text("9999")
    canvas, readout = page.locator("#map"), page.locator("#map-readout")
    before = canvas.evaluate(PIXELS_OF_COLOUR, "dropped")
    canvas.press("t")
    expect(readout).to_contain_text("7777 to 7777")
    # Loading the same map again keeps the block that is being read.
    legend = page.locator("#map-legend li").first.element_handle()
    activate(page.get_by_role("button", name="Cluster key"))
    legend.wait_for_element_state("hidden")
    canvas.press("ArrowLeft")
    expect(readout).to_contain_text("Untouched · 7776 to 7776 · 1 live row")
    activate(page.get_by_role("button", name="Touched"))
    expect(page.locator("#map-last")).to_have_text(re.compile("^777[78]$"))
    assert canvas.evaluate(PIXELS_OF_COLOUR, "dropped") > 20 * before
    canvas.hover(position={"x": 400, "y": 90})
    expect(readout).to_contain_text("Dropped · 7777 to 7777")


def mirror(page: Page) -> None:
    cells = page.locator(f'[data-mirror="{ARGUMENT}"] td')
    patterns = [ARGUMENT, "following", "^postgres", "^[0-9A-F]+/[0-9A-F]+", r"\d m?s$", r"\d"]
    patterns += [r"^\d+\.\d\d\u00d7$", r"\d .?B$"]
    expect(cells).to_have_text([re.compile(pattern) for pattern in patterns])
    expect(writes(page, f"{ARGUMENT}.t").first).to_be_visible()


if __name__ == "__main__":
    with dashboard() as opened:
        {scenario.__name__: scenario for scenario in (funnel, hostile, large, mirror)}[SCENARIO](
            opened
        )
