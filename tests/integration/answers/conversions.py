"""The explicit conversion that an implicit one may stand for.

DuckDB refuses most arguments of a foreign type, and MySQL lacks many functions. upfuse may then
answer as it does for the same value in the argument's own type, if that type holds it exactly.
"""

from .domains import Domain
from .forms import Probe, Values, own_domains
from .values import Value, number

TIMES = ("DATE", "TIMESTAMP")


def is_numeric(domain: Domain) -> bool:
    return "INT" in domain.type.split("(")[0] or domain.type.startswith(("FLOAT", "DOUBLE", "DEC"))


def conversion(source: Domain, own: list[Domain]) -> str | None:
    target = own[0]
    if source in own:
        return "{}"
    if target.type == "STRING":
        return "CAST({} AS STRING)"
    if target.type == "BINARY":
        return "CAST(CAST({} AS STRING) AS BINARY)"
    if target.type in TIMES and source.type in ("STRING", *TIMES):
        return "CAST({} AS DATETIME(6))"
    if target.type == "JSON":
        return "CAST({} AS JSON)" if source.type == "STRING" else "to_json({})"
    if not is_numeric(source) and source.type not in ("BOOLEAN", "STRING", "JSON"):
        return None
    if target.type == "BOOLEAN":
        return "(CAST({} AS DOUBLE) <> 0)"
    if not is_numeric(target):
        return None
    return "CAST({} AS BIGINT)" if all("INT" in each.type for each in own) else "CAST({} AS DOUBLE)"


def explicit(probe: Probe, engine: str) -> str | None:
    """The probe's expression, with each foreign argument converted."""
    casts = list(map(conversion, probe.domains, own_domains(probe.form)))
    converted = [c.format(o) for c, o in zip(casts, probe.operands(engine), strict=True) if c]
    return probe.filled(engine, converted) if len(converted) == len(casts) else None


def is_exact(probe: Probe, rows: tuple[Values, ...]) -> bool:
    """Whether no value is rounded on its way to an integer."""
    casts = map(conversion, probe.domains, own_domains(probe.form))
    amounts = (
        number(Value("text", value.strip()))
        for cast, values in zip(casts, probe.arguments(rows), strict=True)
        if cast == "CAST({} AS BIGINT)"
        for value in values
        if value is not None
    )
    return all(amount is not None and amount == int(amount) for amount in amounts)
