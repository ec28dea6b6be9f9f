"""TPC-H's tables from `tpchgen-cli`, and changes to 1% of the orders and their line items."""

import subprocess
import sys
from pathlib import Path

import duckdb

from harness.upfuse import quote

PRIMARY_KEYS = {
    "region": ("r_regionkey",),
    "nation": ("n_nationkey",),
    "supplier": ("s_suppkey",),
    "customer": ("c_custkey",),
    "part": ("p_partkey",),
    "partsupp": ("ps_partkey", "ps_suppkey"),
    "orders": ("o_orderkey",),
    "lineitem": ("l_orderkey", "l_linenumber"),
}

# New values for columns that the queries read, so that a lost or doubled change shows in answers.
CHANGES = {
    "orders": "(o_totalprice + 1000)::DECIMAL(15, 2) AS o_totalprice,"
    " '1-URGENT' AS o_orderpriority",
    "lineitem": "(51 - l_quantity)::DECIMAL(15, 2) AS l_quantity,"
    " (l_extendedprice + 100)::DECIMAL(15, 2) AS l_extendedprice,"
    " (0.10 - l_discount)::DECIMAL(15, 2) AS l_discount",
}


def write_tables(scale_factor: float, seed: int, folder: Path) -> None:
    """Writes TABLE.parquet for each table, and TABLE-changes.parquet for those of `CHANGES`."""
    generator = Path(sys.executable).with_name("tpchgen-cli")
    flags = [f"--scale-factor={scale_factor}", f"--output-dir={folder}", "--quiet"]
    subprocess.run([str(generator), "parquet", *flags], check=True)

    for table, changes in CHANGES.items():
        key = PRIMARY_KEYS[table]
        draw = f"hash({key[0]}, {seed}) % 200"
        # Half of the chosen orders become new ones. Adding 8 gives a key that TPC-H leaves unused.
        order_key = f"{key[0]} + CASE {draw} WHEN 0 THEN 8 ELSE 0 END AS {key[0]}"
        duckdb.execute(
            f"COPY (SELECT * REPLACE ({order_key}, {changes})"
            f" FROM {quote(folder / f'{table}.parquet')}"
            f" WHERE {draw} < 2 ORDER BY hash({', '.join(key)}))"
            f" TO {quote(folder / f'{table}-changes.parquet')}"
        )
