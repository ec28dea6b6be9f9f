"""What a write did, and a write that is still to be committed."""

from __future__ import annotations

from collections.abc import Sequence

from upfuse._engine import native


class Report:
    """What a write did. It prints as its funnel: the rows and blocks left after each stage."""

    def __init__(
        self,
        *,
        added: int,
        replaced: int,
        deleted: int,
        superseded: int,
        counters: dict[str, int],
        seconds: dict[str, float],
        text: str,
        created: str | None = None,
        added_columns: Sequence[str] = (),
        new_files: int | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        #: Rows whose key was new.
        self.added = added
        #: Rows that took the place of a stored one.
        self.replaced = replaced
        #: Stored rows that were deleted.
        self.deleted = deleted
        #: Input rows that lost to a later or newer row of their key.
        self.superseded = superseded
        #: The counters of each stage, by name.
        self.counters = counters
        #: The time of each stage, by name.
        self.seconds = seconds
        #: The CREATE TABLE statement, if the table was missing.
        self.created = created
        #: The columns that the table gained.
        self.added_columns = list(added_columns)
        #: With `new_only`, how many files were applied.
        self.new_files = new_files
        #: What was decided about the input. Each was also given as a warning.
        self.notes = list(notes)
        self._text = text

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        from html import escape

        count = self.counters
        in_bounds = count["block_number_after_pruning"]
        searched = max(in_bounds - count["block_number_bloom_pruned"], 0)
        changes = ("block_number_masked", "block_number_totally_loaded", "whole_block_deletion")
        rows = {
            "Input rows": count["original_row_number"],
            "within the table's key bounds": count["row_number_after_table_level_pruning"],
            "that matched": self.replaced + self.deleted,
        }
        blocks = {
            "Stored blocks": count["table_blocks"],
            "left by bounds": in_bounds,
            "left by the key filter": searched,
            "changed": sum(count[name] for name in changes),
        }
        bars = _bars(rows, "#2f81f7") + (_bars(blocks, "#d97706") if count["table_blocks"] else "")
        return f"<pre>{escape(self._text)}</pre><table>{bars}</table>"


def _bars(stages: dict[str, int], color: str) -> str:
    most = max(*stages.values(), 1)
    return "".join(
        f"<tr><td>{stage}</td><td>{count:,}</td><td style='width:20em'><div style='height:1em;"
        f"width:{count / most:.1%};min-width:{min(count, 1)}px;background:{color}'></div></td></tr>"
        for stage, count in stages.items()
    )


class PreparedWrite:
    """Rows that are stored but not yet visible, for `Connection.commit_prepared`.

    It holds no rows itself, and can be pickled or sent as JSON.
    """

    def __init__(self, text: str) -> None:
        """Reads what `to_json` or `upfuse replace --prepare` wrote."""
        described: tuple[str, str, int] = native().describe_prepared(text)
        self.id, self.table, self.rows = described
        self._text = text

    def to_json(self) -> str:
        """One line of JSON, which `upfuse commit` reads too."""
        return self._text

    def __repr__(self) -> str:
        return f"<upfuse.PreparedWrite {self.id}: {self.rows:,} rows for {self.table}>"
