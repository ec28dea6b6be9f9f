"""A server with the dashboard open on it, and what the scenarios do to both."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from typing import Any

import pymysql
from playwright.sync_api import Browser, Locator, Page, expect

TIMEOUT_MS = 120_000
POLL_MS = 2000
PHONE_WIDTH = 390
OUT_OF_SIGHT = """(root) => [...root.querySelectorAll("td, .entry > *")]
    .filter((node) => node.getBoundingClientRect().right > innerWidth)
    .map((node) => node.textContent)"""


class Server:
    """`upfuse serve` on a folder. It keeps its HTTP port when it starts again."""

    def __init__(self, binary: str, folder: str, password: str) -> None:
        self.binary, self.folder, self.password = binary, folder, password
        self.mysql_port = self.http_port = 0
        self.start()

    def start(self) -> None:
        ports = ["--mysql", "127.0.0.1:0", "--http", f"127.0.0.1:{self.http_port}"]
        variables = {"UPFUSE_PASSWORD": self.password} if self.password else {}
        self.process = subprocess.Popen(
            [self.binary, "serve", self.folder, *ports],
            env={name: value for name, value in os.environ.items() if name != "UPFUSE_PASSWORD"}
            | variables,
            stderr=subprocess.PIPE,
            text=True,
        )
        assert self.process.stderr
        lines = [self.process.stderr.readline() for _ in range(2)]
        assert lines[1].startswith("Dashboard: "), lines
        self.mysql_port, self.http_port = (int(line.rsplit(":", 1)[1]) for line in lines)

    def stop(self) -> None:
        self.process.kill()
        _, log = self.process.communicate()
        assert "panicked" not in log, log

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    def sql(self, *statements: str) -> list[Any]:
        """Runs the statements on a new connection, and gives the rows of the last."""
        connection = pymysql.connect(
            host="127.0.0.1",
            port=self.mysql_port,
            user="root",
            password=self.password,
            autocommit=True,
        )
        with connection, connection.cursor() as cursor:
            for statement in statements:
                cursor.execute(statement)
            return list(cursor.fetchall())

    def run_until_killed(self, statement: str) -> None:
        def run() -> None:
            with contextlib.suppress(pymysql.MySQLError):
                self.sql(statement)

        threading.Thread(target=run, daemon=True).start()

    def sql_in_another_process(self, statement: str) -> None:
        command = [self.binary, "sql", self.folder, "-c", statement]
        subprocess.run(command, check=True, capture_output=True)


@contextlib.contextmanager
def serving(binary: str, password: str = "") -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        server = Server(binary, f"{folder}/db", password)
        try:
            yield server
        finally:
            server.stop()


@contextlib.contextmanager
def dashboard(
    browser: Browser, port: int, user: str = "root", password: str = ""
) -> Iterator[Page]:
    """The open page. Any script error, dialog or request to elsewhere fails the scenario."""
    origin = f"http://127.0.0.1:{port}/"
    faults: list[object] = []
    errors: list[str] = []
    requests: list[str] = []
    page = browser.new_page(http_credentials={"username": user, "password": password})
    page.set_default_timeout(TIMEOUT_MS)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("console", lambda line: errors.append(line.text) if line.type == "error" else None)
    page.on("request", lambda request: requests.append(request.url))
    page.clock.install()
    page.goto(origin)
    try:
        yield page
    finally:
        page.context.close()
        # The scenarios stop the server, and ask for what is gone.
        faults += [error for error in errors if not error.startswith("Failed to load resource")]
        faults += [url for url in requests if not url.startswith(origin)]
        assert not faults, faults


def refresh(page: Page) -> None:
    """Skips the wait for the next poll. What that brings is then still to be waited for."""
    page.clock.fast_forward(POLL_MS)


def go_to(page: Page, address: str) -> None:
    page.evaluate("(address) => location.hash = address", address)


def writes(page: Page, text: str = "") -> Locator:
    return page.locator("#writes .write", has_text=text)


def activate(control: Locator) -> None:
    """By keyboard: a late answer can move a control from under the mouse in mid-click."""
    expect(control).to_be_enabled()
    control.press("Enter")


def expect_to_fit_a_phone(page: Page) -> None:
    for width in (PHONE_WIDTH, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.locator("main").evaluate(OUT_OF_SIGHT) == []
