"""The funnel, the advice and the map of a write."""

import re

from playwright.sync_api import Page, expect
from scene import Server, activate, expect_to_fit_a_phone, refresh, writes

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


def expect_outcomes(page: Page, **blocks: int) -> None:
    for outcome, count in blocks.items():
        expect(page.locator(f"[data-outcome={outcome}] b")).to_have_text(f"{count:,}")
        assert page.locator("#map").evaluate(PIXELS_OF_COLOUR, outcome) > 0, (
            f"no {outcome} is drawn"
        )
    expect(page.locator("[data-outcome]")).to_have_count(len(blocks))


def shows_the_numbers_of_system_metrics(page: Page, server: Server) -> None:
    # The empty page's own example is the workload.
    expect(page.locator("#connect")).to_contain_text(f"-P {server.mysql_port}")
    create, load, upsert = page.locator("#welcome pre").last.inner_text().splitlines()
    server.sql(create, load, "TRUNCATE TABLE system.metrics", upsert)
    counted = {
        name.removeprefix("fuse_replace_into_"): int(value)
        for name, value in server.sql(
            "SELECT metric, value FROM system.metrics "
            "WHERE metric LIKE 'fuse_replace_into_%' AND labels = '{}'"
        )
    }
    assert len(counted) == 16, counted
    refresh(page)

    activate(writes(page, "INSERT"))
    expect(page.locator("#write")).to_contain_text("The table was empty")
    expect_outcomes(page, appended=50)
    activate(writes(page, "REPLACE"))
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
    expect_to_fit_a_phone(page)


def advises_a_cluster_key_until_it_is_set(page: Page, server: Server) -> None:
    upsert = "REPLACE INTO events ON (id) VALUES (2000, 9999)"
    server.sql(
        "CREATE TABLE events (id BIGINT, day BIGINT) CLUSTER BY (day) row_per_block = 250",
        "INSERT INTO events SELECT number * 1237 % 4000, number FROM numbers(4000)",
        upsert,
    )
    refresh(page)
    activate(writes(page, "events").filter(has_text="REPLACE"))
    remark = page.locator(".advice li", has_text="conflict key is unrelated to the cluster key")
    expect(remark).to_contain_text("Bounds kept 16 of 16 blocks, and 1 held a match")
    activate(page.get_by_role("button", name="Conflict key"))
    expect(page.locator("#map-key")).to_contain_text("(id)")
    expect(page.locator("#map-last")).to_have_text("3999")

    # Following the advice helps.
    server.sql(*remark.locator("code").inner_text().removesuffix(";").split("; "), upsert)
    refresh(page)
    expect(page.locator("#write .advice")).to_contain_text("cluster key has since become (id)")
    expect(remark).to_have_count(0)
    expect(writes(page, "events")).to_have_count(3)
    activate(writes(page, "events").first)
    expect(page.locator("#write")).to_contain_text("Pruning worked. 15 of 16 blocks")


def finds_one_block_among_ten_thousand(page: Page, server: Server) -> None:
    server.sql(
        "SET enable_auto_upkeep = 0",
        "CREATE TABLE t (id INT PRIMARY KEY) row_per_block = 1",
        "INSERT INTO t SELECT number FROM numbers(10000)",
        "REPLACE INTO t VALUES (7777)",
    )
    refresh(page)
    activate(writes(page, "REPLACE"))
    expect_outcomes(page, kept=9999, dropped=1, appended=1)
    expect(page.locator("#map-last")).to_have_text("9999")
    canvas, readout = page.locator("#map"), page.locator("#map-readout")
    before = canvas.evaluate(PIXELS_OF_COLOUR, "dropped")
    canvas.press("t")
    expect(readout).to_contain_text("7777 to 7777")
    canvas.press("ArrowLeft")
    expect(readout).to_contain_text("Untouched · 7776 to 7776 · 1 live row")
    activate(page.get_by_role("button", name="Touched"))
    expect(page.locator("#map-last")).to_have_text(re.compile("^777[78]$"))
    assert canvas.evaluate(PIXELS_OF_COLOUR, "dropped") > 20 * before
    canvas.hover(position={"x": 400, "y": 90})
    expect(readout).to_contain_text("Dropped · 7777 to 7777")


SCENARIOS = [
    shows_the_numbers_of_system_metrics,
    advises_a_cluster_key_until_it_is_set,
    finds_one_block_among_ten_thousand,
]
