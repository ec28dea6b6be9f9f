"""TPC-DS's tables from `tpcgen-cli`, and its queries from a folder of the user's."""

import re
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

from harness.failure import Failure

# Every other table's key is its first column.
FACT_KEYS = {
    "store_sales": ("ss_item_sk", "ss_ticket_number"),
    "store_returns": ("sr_item_sk", "sr_ticket_number"),
    "catalog_sales": ("cs_item_sk", "cs_order_number"),
    "catalog_returns": ("cr_item_sk", "cr_order_number"),
    "web_sales": ("ws_item_sk", "ws_order_number"),
    "web_returns": ("wr_item_sk", "wr_order_number"),
    "inventory": ("inv_date_sk", "inv_item_sk", "inv_warehouse_sk"),
}


def write_tables(folder: Path) -> None:
    generator = Path(sys.executable).with_name("tpcgen-cli")
    subprocess.run([generator, "tpcds", "parquet", f"--output-dir={folder}", "--quiet"], check=True)
    (folder / "dbgen_version.parquet").unlink(missing_ok=True)


def primary_key(path: Path) -> tuple[str, ...]:
    return FACT_KEYS.get(path.stem) or (pq.read_schema(path).names[0],)


def read_queries(folder: Path) -> dict[str, str]:
    """The first statement of each file qN.sql, in words that both engines take."""
    paths = sorted(folder.glob("q*.sql"), key=lambda path: (len(path.stem), path.stem))
    if not paths:
        raise Failure(f"no files q*.sql in {folder}; give the TPC-DS queries with --tpcds")
    return {path.stem: adapt(path.read_text()) for path in paths}


def adapt(text: str) -> str:
    sql = re.sub(r"--.*", "", text).split(";")[0].strip()
    sql = re.sub(r"([+-])\s*(\d+) days", r"\1 interval '\2' day", sql)
    # DuckDB reserves this word, which is the name of a subquery.
    return re.sub(r"\) at,", ") as at_,", sql)
