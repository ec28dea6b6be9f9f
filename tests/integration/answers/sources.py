"""Reads the files under `forms` and `statements`.

An entry is a line of SQL, and the indented `key: text` lines under it:

| Key | Text |
|---|---|
| `mysql`, `duckdb`, `wire`, `embedded` | The same meaning as spelled there, or `-` for none |
| `follows` | The engine whose meaning embedded SQL has, where the two differ |
| `foreign` | Which other entry tries foreign types in its place |
| `refusable` | Why upfuse may always refuse it, although an engine runs it |

`{a|b}` makes an entry for each choice. In the indented lines `@1` is the first choice made.
"""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

CHOICE = re.compile(r"\{([^{}]*\|[^{}]*)\}")


@dataclass(frozen=True)
class Entry:
    sql: str
    notes: Mapping[str, str]

    def spelled(self, engine: str) -> str | None:
        sql = self.notes.get(engine, self.sql)
        return None if sql == "-" else sql


def entries(text: str) -> Iterator[Entry]:
    lines = (line for line in text.splitlines() if line and not line.startswith("--"))
    for entry in re.findall(r"^\S.*(?:\n .*)*", "\n".join(lines), re.MULTILINE):
        sql, *indented = entry.split("\n")
        notes: dict[str, str] = {}
        for line in indented:
            keys, _, note = line.strip().partition(": ")
            notes |= dict.fromkeys(keys.split(", "), note)
        choices = [choice.split("|") for choice in CHOICE.findall(sql)]
        for chosen in itertools.product(*choices):
            yield Entry(choose(sql, chosen), {k: choose(v, chosen) for k, v in notes.items()})


def choose(text: str, chosen: tuple[str, ...]) -> str:
    remaining = iter(chosen)
    text = CHOICE.sub(lambda _: next(remaining), text)
    return re.sub(r"@(\d)", lambda match: chosen[int(match[1]) - 1], text)
