"""The code of the docs, and the example."""

import doctest
import os
import re
import runpy
from pathlib import Path

import pandas as pd

ROOT = Path(__file__).parents[2]


def test_the_page_runs_and_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```pycon\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    page = doctest.DocTestParser().get_doctest("\n".join(blocks), {}, "python.md", None, 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    results = doctest.DocTestRunner(optionflags=flags).run(page)
    assert results.failed == 0 and results.attempted > 10


def test_the_example_agrees_with_pandas(db, capsys):
    file = Path(os.environ["UPFUSE_FLIGHTS_DIR"], "flights.csv")
    flights = pd.read_csv(file, parse_dates=["time_hour"])
    example = runpy.run_path(ROOT / "examples/flights.py")
    example["run"](db, flights)
    assert "0 rows added, 458 replaced, 472 deleted" in capsys.readouterr().out

    cancelled = (flights.month == 2) & (flights.day == 8) & flights.dep_time.isna()
    expected = flights[~cancelled].sort_values(example["KEY"], ignore_index=True)
    expected["time_hour"] = expected.time_hour.dt.tz_localize(None)
    stored = db.sql(f"SELECT * FROM flights ORDER BY {', '.join(example['KEY'])}").df()
    pd.testing.assert_frame_equal(stored, expected)
