"""Running and logged queries."""

import contextlib
import re

import pymysql
from playwright.sync_api import Page, expect
from scene import Server, activate, dashboard, expect_to_fit_a_phone, refresh

MARKUP = '<img src=x onerror=alert(1)>"\\ &#%{é}\n</script>'


def milliseconds(text: str) -> float:
    [(number, unit)] = re.findall(r"([\d.]+) (ms|s)$", text)
    return float(number) * (1000 if unit == "s" else 1)


def shows_a_slow_query_with_its_plan_and_blocks(page: Page, server: Server) -> None:
    slow = "SELECT v, sleep(0.3) FROM t WHERE id = 250"
    server.sql(
        "CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT) row_per_block = 100",
        "INSERT INTO t SELECT number, 0 FROM numbers(1000)",
        slow,
    )
    refresh(page)
    entry = page.locator("#log .entry", has_text=slow)
    expect(entry).to_contain_text("1 row · skipped 9 of 10 blocks")
    expect(page.locator("#log")).not_to_contain_text("INSERT")
    activate(entry)
    page.reload()
    expect(page.locator("#query .sql")).to_have_text(slow)
    expect(page.locator("#query li")).to_have_text("It skipped 9 of 10 blocks (90%). It read 1.")
    expect(page.locator("#query .plan")).to_contain_text(re.compile("ScanExec.*blocks_read=1"))
    # Queries are not out of sight below the tables.
    expect(page.locator("#queries")).to_be_in_viewport()

    with contextlib.suppress(pymysql.MySQLError):
        server.sql("SELECT nothing FROM t")
    page.locator("#log-order").select_option("failed")
    expect(page.locator("#log .entry code")).to_have_text(["SELECT nothing FROM t"])
    activate(page.locator("#log .entry"))
    expect(page.locator("#query li")).to_contain_text("Error 1054.")
    expect_to_fit_a_phone(page)
    activate(page.get_by_role("button", name="Close"))
    expect(page.locator("#query")).to_be_hidden()


def charts_a_query_at_the_time_that_it_took(page: Page, server: Server) -> None:
    server.sql("SELECT sleep(0.26)")
    chart = page.locator('[data-chart="Query time"]')
    expect(chart.locator("strong")).to_have_count(2)
    shown = [*chart.locator("strong").all(), chart.locator(".axis span").nth(1)]
    # With one query, the median, p99 and the slowest are all its time.
    [time] = {milliseconds(figure.inner_text()) for figure in shown}
    [(logged,)] = server.sql("SELECT elapsed_ms FROM system.query_log WHERE query LIKE '%sleep%'")
    assert 260 <= time <= logged * 1.01


def shows_names_values_and_sql_as_text(page: Page, server: Server) -> None:
    name, value = MARKUP, "<script>alert(2)</script>"
    table = f"`{name}`.`{name}`"
    server.sql(
        f"CREATE DATABASE `{name}`",
        f"CREATE TABLE {table} (`{name}` STRING PRIMARY KEY)",
        f"REPLACE INTO {table} VALUES ('{value}')",
    )
    refresh(page)
    activate(page.locator("#writes .write"))
    page.reload()
    expect(page.locator("#write h2")).to_have_text(f"REPLACE {name}.{name}")
    expect(page.locator("#write header")).to_contain_text(f"key ({name})")
    expect(page.locator("#map-first")).to_have_text(f"'{value}'")
    activate(page.locator("#tables button"))
    expect(page.locator("#map-summary")).to_contain_text("Now")
    expect(page.locator("#writes .write")).to_contain_text(name)

    slow = f"SELECT sleep(600), '{value}' FROM {table}"
    server.run_until_killed(slow)
    refresh(page)
    running = page.locator("#queries .entry", has_text=slow).filter(has_text="running")
    expect(running).to_be_visible()
    expect_to_fit_a_phone(page)
    server.sql(f"KILL '{running.locator('code').first.inner_text()}'")
    refresh(page)
    expect(page.locator("#queries")).to_contain_text("Nothing is running")
    activate(page.locator("#log .entry", has_text="cancelled"))
    expect(page.locator("#query .sql")).to_have_text(slow)
    expect(page.locator("#query .plan")).to_contain_text(value)
    assert page.locator("main img, main script").count() == 0

    # A refresh leaves a button in place, or a click that has begun would be lost.
    button = page.locator("#tables button").element_handle()
    server.sql(f"REPLACE INTO {table} VALUES ('another')")
    refresh(page)
    expect(page.locator("#tables td.number").first).to_have_text("2")
    assert button.evaluate("(button) => button.isConnected")


def shows_a_reader_only_what_is_granted(page: Page, server: Server) -> None:
    server.sql(
        "CREATE TABLE open AS SELECT 1 AS a",
        "CREATE TABLE shut AS SELECT 1 AS a",
        "CREATE USER ann IDENTIFIED BY 'word'",
    )
    assert page.context.browser
    with dashboard(page.context.browser, server.http_port, "ann", "word") as own:
        expect(own.locator("#nothing-granted")).to_be_visible()
        server.sql("GRANT SELECT ON open TO ann")
        refresh(own)
        expect(own.locator("#tables button")).to_have_text(["open"])
        expect(own.locator("#write h2")).to_have_text("CREATE TABLE open")
        expect(own.locator("#charts")).to_be_hidden()
        expect(own.locator("body")).not_to_contain_text("shut")


SCENARIOS = [
    shows_a_reader_only_what_is_granted,
    shows_a_slow_query_with_its_plan_and_blocks,
    charts_a_query_at_the_time_that_it_took,
    shows_names_values_and_sql_as_text,
]
