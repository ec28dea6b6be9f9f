"""Which rows a batch holds. Each pattern returns distinct row numbers.

`rows` is the size of the table before the batch; numbers from there on are new rows.
"""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from harness.rows import DAYS_SPANNED, Numbers

Pattern = Callable[[Generator, int, int], Numbers]


def scatter(random: Generator, rows: int, count: int) -> Numbers:
    """Updates spread evenly."""
    return random.choice(rows, count, replace=False)


def half_new(random: Generator, rows: int, count: int) -> Numbers:
    """Half updates spread evenly, half new rows."""
    return _with_new_rows(scatter(random, rows, count // 2), rows, count)


def recent(random: Generator, rows: int, count: int) -> Numbers:
    """Half updates in the newest 2% of the table, half new rows."""
    return _with_new_rows(rows - 1 - scatter(random, rows // 50, count // 2), rows, count)


def four_days(random: Generator, rows: int, count: int) -> Numbers:
    """Updates within four random days."""
    per_day = rows // DAYS_SPANNED
    days = scatter(random, DAYS_SPANNED, 4)
    return np.concatenate([day * per_day + scatter(random, per_day, count // 4) for day in days])


def skewed(random: Generator, rows: int, count: int) -> Numbers:
    """Updates by a power law of age: hot rows come again and again, the tail reaches every row."""
    ages = np.empty(0, dtype=np.int64)
    while len(ages) < count:
        draws = (rows * random.random(count - len(ages)) ** 4).astype(np.int64)
        ages = np.union1d(ages, draws)
    return rows - 1 - ages


def everything(_random: Generator, _rows: int, count: int) -> Numbers:
    """The first `count` rows, stored or not."""
    return np.arange(count)


def _with_new_rows(updates: Numbers, rows: int, count: int) -> Numbers:
    return np.concatenate([updates, np.arange(rows, rows + count - len(updates))])
