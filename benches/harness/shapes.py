"""The tables that benchmarks use: their columns, keys and clustering."""

from dataclasses import dataclass, replace

COMMON_COLUMNS = (
    ("id", "BIGINT"),
    ("ts", "TIMESTAMP"),
    ("tenant", "INT"),
    ("cents", "BIGINT"),
    ("status", "VARCHAR"),
    ("note", "VARCHAR"),
)
EXTRA_TYPES = ("BIGINT", "DOUBLE", "INT", "VARCHAR")
EXTRA_COLUMNS = tuple((f"c{index}", EXTRA_TYPES[index % 4]) for index in range(6, 100))

TOTALS_QUERY = "SELECT count(*) AS n, sum(cents) AS total FROM t"
SCAN_QUERY = "SELECT status, count(*) AS n, sum(cents) AS total FROM t GROUP BY status"


@dataclass(frozen=True)
class Shape:
    """A table. Shapes with the same `source` hold the same rows."""

    name: str
    source: str
    columns: tuple[tuple[str, str], ...] = COMMON_COLUMNS
    key: tuple[str, ...] = ("id",)
    cluster_by: str | None = "id"

    @property
    def key_list(self) -> str:
        return ", ".join(self.key)

    @property
    def key_match(self) -> str:
        """The join condition between the table `t` and a source `s`."""
        return " AND ".join(f"t.{column} = s.{column}" for column in self.key)

    def create_table(self, *, primary_key: bool) -> str:
        parts = [
            f"{name} {kind} NOT NULL" if name in self.key else f"{name} {kind}"
            for name, kind in self.columns
        ]
        if primary_key:
            parts.append(f"PRIMARY KEY ({self.key_list})")
        clustering = f" CLUSTER BY ({self.cluster_by})" if self.cluster_by else ""
        return f"CREATE TABLE t ({', '.join(parts)}){clustering}"

    def with_explicit_clustering(self) -> "Shape":
        """Spells out the order that upfuse gives a table with a primary key and no CLUSTER BY."""
        return replace(self, cluster_by=self.cluster_by or self.key_list)


SERIAL = Shape("serial", "serial")
DAYS = Shape("days", "serial", key=("ts", "id"), cluster_by="to_yyyymmdd(ts), id")
UUID = Shape("uuid", "uuid", (("id", "VARCHAR"), *COMMON_COLUMNS[1:]), cluster_by=None)
COMPOSITE = Shape("composite", "composite", key=("tenant", "id"), cluster_by="tenant, id")
GAPS = Shape("gaps", "gaps")
WIDE = Shape("wide", "wide", COMMON_COLUMNS + EXTRA_COLUMNS)
