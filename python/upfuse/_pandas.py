"""To and from pandas. Both ways go through PyArrow if it is installed, and are slower without."""

# ruff: noqa: ANN401

from __future__ import annotations

import sys
from typing import Any

from upfuse._errors import NotSupportedError, ProgrammingError
from upfuse._values import Column, Converter, batch

# The types of SQL as pandas has them without NULL, and with.
_DTYPES = {
    "BOOLEAN": ("bool", "boolean"),
    "FLOAT": ("float32", "float32"),
    "DOUBLE": ("float64", "float64"),
}
for _name, _bits in {"TINYINT": 8, "SMALLINT": 16, "INT": 32, "BIGINT": 64}.items():
    _DTYPES[_name] = f"int{_bits}", f"Int{_bits}"
    _DTYPES[f"{_name} UNSIGNED"] = f"uint{_bits}", f"UInt{_bits}"
_TIMES = {"DATE": "datetime64[ms]", "TIMESTAMP": "datetime64[us]"}


def pyarrow() -> Any:
    """The module, or None if it is not installed."""
    try:
        import pyarrow
    except ImportError:
        return None
    return pyarrow


def snapshot(frame: Any) -> Any:
    """A frame that later changes to this one leave alone. From pandas 3 on, that costs no copy."""
    return frame.copy(deep=int(sys.modules["pandas"].__version__.split(".")[0]) < 3)


def columns(frame: Any, index_column: str | None, notes: list[str]) -> list[tuple[str, Any]]:
    """The levels of the index that have a name, and then the columns."""
    index, levels = frame.index, []
    given = [(_column_name(label), values) for label, values in frame.items()]
    if index_column and sum(name is None for name in index.names) > 1:
        raise ProgrammingError("index_column= names one level, but several have no name")
    for level, label in enumerate(index.names):
        name = index_column if label is None else _column_name(label)
        labels = index.get_level_values(level)
        if name is None:
            # Numbers are what filtering or sorting has left of the default index.
            if len(labels) and (index.nlevels > 1 or labels.dtype.kind not in "iu"):
                note = "left out the pandas index, which has no name (index_column= overrides)"
                notes.extend({note} - set(notes))
            continue
        same = [values for own, values in given if own.lower() == name.lower()]
        if not same:
            levels.append((name, labels.to_series()))
        elif not labels.equals(sys.modules["pandas"].Index(same[0])):
            raise ProgrammingError(
                f"the frame has an index and a column named {name}, which differ"
            )
    return levels + given


def _column_name(label: object) -> str:
    """The levels of a label, as `agg` and `pivot` make them, are joined."""
    if isinstance(label, tuple):
        return "_".join(str(part) for part in label if part != "")
    return str(label)


def arrow(given: list[tuple[str, Any]], rows: int, converter: Converter, is_upsert: bool) -> Any:
    """The columns as an object with `__arrow_c_stream__`."""
    # pandas calls a column of nothing but NaN float, so a table should wait for its first values.
    given = [
        (name, values.astype(object) if is_upsert and _is_all_nan(values) else values)
        for name, values in given
    ]
    if not (pa := pyarrow()) or not given:
        return batch([_by_value(name, values, converter) for name, values in given], rows)
    fields, arrays = [], []
    for name, values in given:
        if (array := _array(pa, name, values)) is None:
            table = pa.table(batch([_by_value(name, values, converter)], rows))
            array, field = table.column(0), table.field(0)
        else:
            field = pa.field(name, array.type)
        fields.append(field)
        arrays.append(array)
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def _is_all_nan(values: Any) -> bool:
    if values.dtype != "float64" or len(values) == 0:
        return False
    floats = values.to_numpy()
    return bool(floats[0] != floats[0] and (floats != floats).all())


def _array(pa: Any, name: str, values: Any) -> Any:
    """None for objects, whose type PyArrow would guess in ways that change values."""
    pandas = sys.modules["pandas"]
    if isinstance(values.dtype, pandas.SparseDtype):
        values = values.sparse.to_dense()
    is_category = isinstance(values.dtype, pandas.CategoricalDtype)
    distinct = values.cat.categories if is_category else values
    is_text = distinct.dtype == object and pandas.api.types.infer_dtype(distinct) == "string"
    if distinct.dtype == object and not is_text:
        return None
    if is_category and isinstance(distinct.dtype, pandas.IntervalDtype):
        values = values.cat.rename_categories(distinct.map(str))
    try:
        return pa.array(values, from_pandas=True)
    except UnicodeEncodeError:
        return None
    except pa.ArrowException as error:
        raise NotSupportedError(
            f"column {name} has the type {values.dtype}, which no table can hold; leave it out "
            f'with ignore_columns="{name}"'
        ) from error


def _by_value(name: str, values: Any, converter: Converter) -> Column:
    column = converter.column(name, values.tolist())
    dtype = str(values.dtype).lower()
    same = [sql for sql, (own, _) in _DTYPES.items() if own == dtype]
    return column._replace(cast_to=same[0]) if same else column


def from_arrow(table: Any) -> Any:
    """A frame of a PyArrow table. No value passes through a float."""
    import pandas

    pa, names, exact = pyarrow(), table.column_names, {}
    table = table.rename_columns([str(number) for number in range(len(names))])
    for number, column in enumerate(table.columns):
        kind = column.type
        if pa.types.is_decimal(kind) or pa.types.is_nested(kind):
            exact[number] = pandas.arrays.ArrowExtensionArray(column)
        elif column.null_count and (pa.types.is_integer(kind) or pa.types.is_boolean(kind)):
            nullable = next(with_null for own, with_null in _DTYPES.values() if own == str(kind))
            exact[number] = pandas.api.types.pandas_dtype(nullable).__from_arrow__(column)
    plain = table.drop_columns(list(map(str, exact)))
    frame = plain.to_pandas(date_as_object=False)
    for number, values in exact.items():
        frame.insert(number, str(number), values)
    frame.columns = names
    return frame


def from_values(described: list[tuple[str, str, bool]], values: list[list[object]]) -> Any:
    """A frame of lists, with the types that `from_arrow` gives wherever pandas has them alone."""
    import pandas

    made = {}
    for number, ((_, sql, _), column) in enumerate(zip(described, values, strict=True)):
        dtype = _DTYPES[sql][None in column] if sql in _DTYPES else None
        if sql in _TIMES and not any(getattr(value, "tzinfo", None) for value in column):
            made[number] = pandas.Series(sys.modules["numpy"].array(column, dtype=_TIMES[sql]))
        else:
            made[number] = pandas.Series(column, dtype=dtype)
    return pandas.DataFrame(made).set_axis([name for name, _, _ in described], axis="columns")
