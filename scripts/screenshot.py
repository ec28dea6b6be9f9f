"""Makes docs/dashboard.png: serves a new database, writes to it for a minute, and takes a picture.

Usage, once scripts/test has installed its tools:
    target/test-tools/python/bin/python scripts/screenshot.py target/release/upfuse
"""

import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import pymysql
from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parent.parent / "docs" / "dashboard.png"
ORDERS = 600_000
SECONDS = 60
QUIET_BROWSER = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]


def upsert(first: int, rows: int, step: int = 1) -> str:
    return (
        "REPLACE INTO orders SELECT id, to_timestamp(1767225600 + id * 50), id % 977, 'paid' "
        f"FROM (SELECT {first} + number * {step} AS id FROM numbers({rows}))"
    )


LOAD = [
    "CREATE TABLE orders (id BIGINT, placed DATETIME, total DECIMAL(9, 2), status STRING, "
    "PRIMARY KEY (placed, id)) CLUSTER BY (placed) row_per_block = 10000",
    "CREATE TABLE stock (item BIGINT PRIMARY KEY, amount INT)",
    "INSERT INTO stock SELECT number, 100 FROM numbers(50000)",
    upsert(0, ORDERS),
    upsert(60_000, 14_000, 5),
    upsert(100_000, 9_000, 3),
    upsert(520_000, 20_000, 2),
]


def work(run: Callable[[str], object]) -> None:
    chance, end = random.Random(1), time.monotonic() + SECONDS
    while time.monotonic() < end:
        item = chance.randrange(50_000)
        run(f"REPLACE INTO stock SELECT {item} + number, 7 FROM numbers({chance.randint(1, 3000)})")
        run(f"SELECT sum(amount) FROM stock WHERE item > {item}")
        time.sleep(chance.random() / 5)
    run(upsert(241_500, 41_000))
    for item in range(3):
        run(f"REPLACE INTO stock VALUES ({item}, 0)")


def take_picture(address: str) -> None:
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium, args=QUIET_BROWSER)
        page = browser.new_page(viewport={"width": 1360, "height": 1000})
        page.goto(address)
        page.locator(".write", has_text="orders").first.click()
        page.locator("[data-outcome=dropped]").wait_for()
        map_box = page.locator("#map-card").bounding_box()
        assert map_box
        height = map_box["y"] + map_box["height"] + 12
        # The temporary folder says nothing to a reader.
        page.get_by_text("/shop").first.evaluate("element => element.style.visibility = 'hidden'")
        page.screenshot(
            path=PICTURE, full_page=True, clip={"x": 0, "y": 0, "width": 1360, "height": height}
        )
        browser.close()


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory(prefix="upfuse-") as folder:
        subprocess.run([binary, "sql", f"{folder}/shop", "-c", ";".join(LOAD)], check=True)
        ports = ["--mysql", "127.0.0.1:0", "--http", "127.0.0.1:0"]
        command = [binary, "serve", f"{folder}/shop", *ports]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                assert server.stderr
                mysql, dashboard = (server.stderr.readline().split()[-1] for _ in range(2))
                port = int(mysql.rsplit(":", 1)[1])
                with pymysql.connect(
                    host="127.0.0.1", port=port, user="root", autocommit=True
                ) as connection:
                    work(connection.cursor().execute)
                take_picture(dashboard)
            finally:
                server.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
