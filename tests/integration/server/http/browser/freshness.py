"""The page tells what is so now, or says that it cannot."""

import re

from playwright.sync_api import Page, expect
from scene import Server, activate, expect_to_fit_a_phone, go_to, refresh, writes

CREATE = "CREATE TABLE t (id BIGINT PRIMARY KEY, v BIGINT) row_per_block = 100"
LOAD = "INSERT INTO t SELECT number, 0 FROM numbers(300)"
UPSERT = "REPLACE INTO t VALUES (7, 7)"


def follows_the_newest_write_until_one_is_picked(page: Page, server: Server) -> None:
    heading, follow = page.locator("#write h2"), page.locator("#follow")
    expect(page.locator("#welcome")).to_be_visible()
    steps = [(CREATE, "#map-note", "no blocks"), (LOAD, "#write h2", "INSERT")]
    for statement, part, text in [*steps, (UPSERT, "#write h2", "REPLACE")]:
        server.sql(statement)
        refresh(page)
        expect(page.locator(part)).to_contain_text(text)

    activate(writes(page, "INSERT"))
    expect(follow).to_have_attribute("aria-pressed", "false")
    server.sql("DELETE FROM t WHERE id = 1")
    refresh(page)
    expect(writes(page)).to_have_count(3)
    expect(heading).to_have_text("INSERT t")
    activate(follow)
    expect(heading).to_have_text("DELETE t")
    # Its counts say nothing of how well its scan pruned.
    expect(page.locator("#write .advice li").first).to_contain_text("It changed 1 of")

    # Reading the map picks its write.
    page.locator("#map").press("ArrowRight")
    expect(follow).to_have_attribute("aria-pressed", "false")


def recovers_when_the_server_is_back(page: Page, server: Server) -> None:
    server.sql(CREATE, LOAD, UPSERT)
    refresh(page)
    expect(page.locator("[data-outcome=appended] b")).to_have_text("1")
    server.stop()
    activate(writes(page, "INSERT"))
    expect(page.locator("#map-note")).to_contain_text("the server does not answer")
    server.start()
    refresh(page)
    expect(page.locator("[data-outcome=appended] b")).to_have_text("3")
    expect(page.locator("#map-note")).to_be_hidden()
    expect(page.locator("#state")).to_have_text("Live")


def recovers_when_a_table_is_made_again(page: Page, server: Server) -> None:
    server.sql(CREATE, LOAD, "CREATE TABLE other (a INT)")
    refresh(page)
    activate(page.locator("#tables").get_by_role("button", name="t", exact=True))
    expect(page.locator("#map-summary")).to_contain_text("Now · 3 blocks")
    server.sql("DROP TABLE t")
    refresh(page)
    expect(page.locator("#map-note")).to_contain_text(re.compile("not exist|no table"))
    server.sql(CREATE, UPSERT)
    refresh(page)
    expect(page.locator("#map-summary")).to_contain_text("Now · 1 block")

    # A picked write goes with its table.
    activate(writes(page, "REPLACE"))
    server.sql(CREATE.replace("CREATE", "CREATE OR REPLACE"), LOAD)
    refresh(page)
    expect(page.locator("#notice")).to_contain_text("may have been dropped")
    expect(page.locator("#write h2")).to_have_text("INSERT t")
    expect(page.locator("[data-outcome=appended] b")).to_have_text("3")


def keeps_the_block_that_is_read_when_its_table_changes(page: Page, server: Server) -> None:
    server.sql(CREATE, LOAD)
    go_to(page, "database=default&table=t")
    expect(page.locator("#map-summary")).to_contain_text("Now · 3 blocks")
    page.locator("#map").press("End")
    server.sql("INSERT INTO t VALUES (1000, 0)")
    refresh(page)
    expect(page.locator("#map-summary")).to_contain_text("Now · 4 blocks")
    expect(page.locator("#map-readout")).to_contain_text("200 to 299")


def notices_a_server_that_is_suspended(page: Page, server: Server) -> None:
    state = page.locator("#state")
    expect(state).to_have_text("Live")
    with server.suspended():
        # An answer that was on its way may still arrive, so the page gets a few polls.
        seen = []
        for _ in range(4):
            page.clock.fast_forward(4000)
            seen.append(" ".join(page.locator("#state, #problem").all_inner_texts()))
        assert any(re.match(r"No answer .* is from \d\d:\d\d:\d\d", it) for it in seen), seen
    expect(state).to_have_text("Live")
    expect(page.locator("#problem")).to_be_hidden()


def advises_on_masks_as_they_are_now(page: Page, server: Server) -> None:
    server.sql(
        "SET enable_auto_upkeep = 0",
        "SET replace_strategy = 'mask'",
        "CREATE TABLE t (id BIGINT PRIMARY KEY)",
        "INSERT INTO t SELECT number FROM numbers(30000)",
        "DELETE FROM t WHERE id % 5 < 2",
    )
    refresh(page)
    activate(writes(page, "DELETE"))
    remark = page.locator("#write li", has_text="40% of the stored rows are masked")
    server.sql(remark.locator("code").inner_text())
    refresh(page)
    expect(remark).to_have_count(0)
    expect(page.locator("#write h2")).to_have_text("DELETE t")
    expect(page.locator("#tables li")).to_have_count(0)


def flags_overlap_with_a_remedy_that_works(page: Page, server: Server) -> None:
    loads = [f"INSERT INTO t SELECT number * 12 + {n}, 0 FROM numbers(100)" for n in range(12)]
    server.sql("CREATE TABLE sound (a INT PRIMARY KEY)", CREATE, *loads)
    refresh(page)
    remark = page.locator("#tables li")
    expect(remark).to_contain_text("A block overlaps 11 others on average")
    expect(page.locator("#tables button")).to_have_text(["t", "sound"])
    expect(page.locator("#tables .flagged")).to_have_text("11")
    expect(page.locator("#write .warn")).to_contain_text(["could not tell", "overlaps 11"])
    server.sql(remark.locator("code").inner_text())
    refresh(page)
    expect(page.locator("#tables li, #tables .flagged, #write .warn")).to_have_count(0)
    expect(page.locator("#write")).to_contain_text("The blocks have been sorted since")


def shows_every_figure_on_a_phone(page: Page, server: Server) -> None:
    name = "a_table_whose_name_is_much_too_long_for_one_line_of_a_phone"
    server.sql(f"CREATE TABLE {name} (id INT PRIMARY KEY)", f"INSERT INTO {name} VALUES (1)")
    server.run_until_killed(f"SELECT sleep(600) AS {name}")
    refresh(page)
    expect(page.locator("#queries")).to_contain_text("sleep(600)")
    expect(page.locator("#tables td")).to_have_count(8)
    expect_to_fit_a_phone(page)


def keeps_selected_text(page: Page, server: Server) -> None:
    server.sql(CREATE, LOAD)
    server.run_until_killed("SELECT sleep(600)")
    refresh(page)
    parts = {
        "#queries code >> nth=-1": "SELECT sleep(600)",
        "#tables td code": "id",
        "#charts h3 >> nth=1": "commits",
        "#write h2": "INSERT t",
    }
    for rows, (part, text) in enumerate(parts.items(), start=301):
        page.locator(part).select_text()
        server.sql(f"INSERT INTO t VALUES ({rows}, 0)")
        refresh(page)
        expect(page.locator("#tables td.number").first).to_have_text(str(rows))
        assert page.evaluate("getSelection().toString()").strip().lower() == text.lower()


def marks_times_without_the_commit(page: Page, server: Server) -> None:
    server.sql(CREATE, LOAD)
    server.sql_in_another_process(UPSERT)
    refresh(page)
    expect(writes(page).locator("> b")).to_have_text([re.compile(r"^≥ "), re.compile(r"^\d")])
    expect(page.locator("#partial-times")).to_be_visible()


def lists_truncate_and_flashback(page: Page, server: Server) -> None:
    [(loaded,)] = server.sql(CREATE, LOAD, "SELECT snapshot_id FROM fuse_snapshot('t')")
    server.sql("TRUNCATE TABLE t")
    refresh(page)
    expect(writes(page, "TRUNCATE")).to_contain_text("300 rows")
    expect(page.locator("#write li")).to_have_text(
        "The table was emptied. It had 300 rows in 3 blocks."
    )
    expect(page.locator("[data-outcome=dropped] b")).to_have_text("3")
    server.sql(
        f"ALTER TABLE t FLASHBACK TO (SNAPSHOT => '{loaded}')", "INSERT OVERWRITE t VALUES (1, 1)"
    )
    refresh(page)
    kinds = ["INSERT OVERWRITE", "FLASHBACK", "TRUNCATE", "INSERT"]
    expect(writes(page).locator(".tag")).to_have_text(kinds)
    expect(page.locator("#partial-times")).to_be_hidden()


def keeps_every_choice_over_a_reload(page: Page, server: Server) -> None:
    server.sql(CREATE, LOAD, "CREATE TABLE other (a INT)", "INSERT INTO other VALUES (1)")
    refresh(page)
    page.locator("#only-table").select_option(label="t")
    page.locator("#window").select_option("300")
    activate(page.locator("#show-slowest"))
    activate(page.locator("#along-conflict"))
    page.reload()
    expect(page.locator("#only-table :checked")).to_have_text("t")
    expect(writes(page)).to_have_count(1)
    expect(page.locator("#window")).to_have_value("300")
    expect(page.locator("[aria-pressed=true]")).to_have_text(["Slowest", "Conflict key"])
    activate(page.locator("#follow"))
    page.reload()
    expect(page.locator("#write h2")).to_have_text("INSERT t")
    expect(page.locator("#follow")).to_have_attribute("aria-pressed", "true")


def explains_an_address_that_names_no_write(page: Page, server: Server) -> None:
    server.sql(CREATE, LOAD)
    notice = page.locator("#notice")
    wrong = ["-1", "0", "1.5", "x", "1" * 30, "3&position=-1"]
    cases = [(commit, "names no write") for commit in wrong] + [("999", "no such write")]
    for commit, text in cases:
        go_to(page, f"database=default&table=t&commit={commit}")
        expect(notice).to_contain_text(text)
        expect(page.locator("#write h2")).to_have_text("INSERT t")
        activate(writes(page))
        expect(notice).to_be_hidden()


def shows_streams_and_views_without_their_upkeep(page: Page, server: Server) -> None:
    view = "CREATE MATERIALIZED VIEW total AS SELECT sum(v) AS v FROM t"
    server.sql(CREATE, LOAD, "CREATE STREAM s ON TABLE t", view)
    refresh(page)
    cells = page.locator("#streams td[data-label]")
    expect(cells).to_have_text(["s", "t", "up to date", "0", "0 B"])
    expect(page.locator("#views td")).to_contain_text(["total", "t", "B", ":"])

    server.sql("DELETE FROM t WHERE id < 100", "OPTIMIZE TABLE total COMPACT")
    refresh(page)
    patterns = ["s", "t", r"\d (ms|s|min)$", "^[1-9]", r"^[1-9].* K?B$"]
    expect(cells).to_have_text([re.compile(pattern) for pattern in patterns])
    expect(page.locator("#write h2")).to_have_text("DELETE t")
    expect(writes(page)).to_have_count(2)
    expect_to_fit_a_phone(page)

    server.sql("DROP VIEW total", "DROP TABLE t")
    refresh(page)
    expect(page.locator("#streams li")).to_contain_text("It cannot be read.")
    expect(page.locator("#views-card")).to_be_hidden()


SCENARIOS = [
    follows_the_newest_write_until_one_is_picked,
    recovers_when_the_server_is_back,
    recovers_when_a_table_is_made_again,
    keeps_the_block_that_is_read_when_its_table_changes,
    notices_a_server_that_is_suspended,
    advises_on_masks_as_they_are_now,
    flags_overlap_with_a_remedy_that_works,
    shows_every_figure_on_a_phone,
    keeps_selected_text,
    marks_times_without_the_commit,
    lists_truncate_and_flashback,
    keeps_every_choice_over_a_reload,
    explains_an_address_that_names_no_write,
    shows_streams_and_views_without_their_upkeep,
]
