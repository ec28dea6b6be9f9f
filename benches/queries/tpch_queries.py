"""The 22 TPC-H queries, made from the templates that the crate `tpchgen` ships."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

MANIFEST = """
[package]
name = "tpch-queries"
edition = "2021"

[lib]
path = "lib.rs"

[dependencies]
tpchgen = "=4.0.0"

[workspace]
"""

# The specification's validation parameters. That of query 11 depends on the scale factor.
PARAMETERS = {
    1: "90",
    2: "15,BRASS,EUROPE",
    3: "BUILDING,1995-03-15",
    4: "1993-07-01",
    5: "ASIA,1994-01-01",
    6: "1994-01-01,0.06,24",
    7: "FRANCE,GERMANY",
    8: "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    9: "green",
    10: "1993-10-01",
    11: "GERMANY,{fraction:.10f}",
    12: "MAIL,SHIP,1994-01-01",
    13: "special,requests",
    14: "1995-09-01",
    15: "1996-01-01",
    16: "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    17: "Brand#23,MED BOX",
    18: "300",
    19: "Brand#12,Brand#23,Brand#34,1,10,20",
    20: "forest,1994-01-01,CANADA",
    21: "SAUDI ARABIA",
    22: "13,31,23,29,30,18,17",
}

# The specification's row limits, which the templates leave out, and a last sort key wherever
# rows can tie, so that there is one right answer.
ENDINGS = {
    2: " limit 100",
    3: ", l_orderkey limit 10",
    10: ", c_custkey limit 20",
    11: ", ps_partkey",
    18: ", o_orderkey limit 100",
    21: " limit 100",
}


def write_queries(scale_factor: float, folder: Path) -> None:
    """Writes 1.sql to 22.sql, each one statement without a semicolon."""
    templates = dict(re.findall(r'const Q(\d+): &str = r#"(.*?)"#', template_source(), re.DOTALL))
    for query, parameters in PARAMETERS.items():
        values = parameters.format(fraction=0.0001 / scale_factor).split(",")
        sql = fill_in(templates[str(query)], values) + ENDINGS.get(query, "")
        (folder / f"{query}.sql").write_text(sql)


def template_source() -> str:
    """Has cargo download the crate. Nothing is built."""
    with tempfile.TemporaryDirectory() as folder:
        manifest = Path(folder, "Cargo.toml")
        manifest.write_text(MANIFEST)
        command = ["cargo", "metadata", "--quiet", "--format-version=1", "--manifest-path"]
        packages = json.loads(subprocess.check_output([*command, str(manifest)]))["packages"]
    crate = next(Path(each["manifest_path"]) for each in packages if each["name"] == "tpchgen")
    return (crate.parent / "src/q_and_a/queries.rs").read_text()


def fill_in(template: str, values: list[str]) -> str:
    sql = re.sub(r":(\d+)", lambda match: values[int(match[1]) - 1], template)
    sql = sql.replace(" day (3)", " day").replace("revenue:s", "revenue").strip().rstrip(";")
    # Query 15 creates and drops a view, which would be two commits. WITH says the same.
    view = r"create view (.*?) as(.*?);(.*);\s*drop view.*"
    return re.sub(view, r"with \1 as (\2)\3", sql, flags=re.DOTALL)
