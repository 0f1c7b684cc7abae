"""Columns, names and masks of `obs` and `var`, whether they are in memory or lazy."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

# R stores a missing integer as the lowest one, and converters hand that on as a number or as text.
R_INTEGER_NA = -(2**31)
_R_NA_FORMS = [R_INTEGER_NA, str(R_INTEGER_NA), str(float(R_INTEGER_NA))]


def not_found(name: object, where: str, choices: Iterable[object], remedy: str = "") -> KeyError:
    """The error for a mistyped name, which lists near matches."""
    known = [str(choice) for choice in choices if choice is not None]
    by_lower_case = {choice.lower(): choice for choice in known}
    near = [by_lower_case[match] for match in get_close_matches(str(name).lower(), by_lower_case)]
    hint = f"Did you mean {listing(near)}?" if near else f"It holds {listing(known, 12)}."
    return KeyError(f"{name!r} is not in {where}. {hint} {remedy}".strip())


def check_name(value: object, option: str, what: str) -> None:
    """Refuse values that were passed in place of their name."""
    if not isinstance(value, str):
        raise TypeError(f"{option} must name {what}, not be a {type(value).__name__}.")


def listing(names: Iterable[object], limit: int = 5) -> str:
    """A few names for a message."""
    quoted = [repr(str(name)) for name in names]
    more = f" and {len(quoted) - limit} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + more or "nothing"


def in_memory(value: Any) -> Any:
    """Load what `read_lazy` left on disk: a table, an array, or a mapping of them."""
    if hasattr(value, "to_memory"):
        return value.to_memory()
    if hasattr(value, "compute"):
        return value.compute()
    if isinstance(value, Mapping):
        return {name: in_memory(entry) for name, entry in value.items()}
    return value


def axis_names(frame: Any) -> pd.Index:
    """The names of the cells or genes; a lazy frame's own index may be a mere placeholder."""
    return frame.index if isinstance(frame, pd.DataFrame) else frame.true_index


def read_column(
    frame: Any, key: str, where: str = "adata.obs", *, rows: np.ndarray | None = None
) -> pd.Series:
    """One column of `obs` or `var`, or some rows of it, in memory and with R's NA as missing.

    Go by position: names need not be unique.
    """
    if not pd.api.types.is_scalar(key):
        raise TypeError(f"Expected the name of a column of {where}, not a {type(key).__name__}.")
    if key not in frame.columns:
        raise not_found(key, where, frame.columns)
    column = frame[key] if isinstance(frame, pd.DataFrame) else frame[[key]].to_memory()[key]
    if column.ndim != 1:
        raise ValueError(f"{where} has several columns named {key!r}. Rename or drop the others.")
    if rows is not None:
        column = pd.Series(column.array.take(rows), name=key, dtype=column.dtype)
    if column.dtype.kind == "f" and not isinstance(column.dtype, np.dtype):
        # A nullable column can hold NaN beside NA, and calls only NA missing.
        column = pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=key)
    return _without_r_na(column)


def _without_r_na(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        categories = column.cat.categories
        is_na = categories.isin(_R_NA_FORMS)
        return column.cat.set_categories(categories[~is_na]) if is_na.any() else column
    if column.dtype.kind not in "ifO" or column.dtype == np.float16:  # too narrow to hold it
        return column
    is_na = column.isin(_R_NA_FORMS) if column.dtype.kind == "O" else column == float(R_INTEGER_NA)
    return column.mask(is_na) if is_na.any() else column


def read_mask(frame: Any, mask: Any, axis: str) -> np.ndarray:
    """A boolean array, from a column's name or from one truth value for each row of `frame`."""
    n, names = frame.shape[0], axis_names(frame)
    if mask is None:
        return np.ones(n, dtype=bool)
    if isinstance(mask, str):
        mask = read_column(frame, mask, f"adata.{axis}")
    elif np.shape(mask) != (n,):
        raise ValueError(
            f"mask_{axis} must name a boolean column of adata.{axis} or hold {n} booleans, "
            f"but its shape is {np.shape(mask)}. For a list of names use "
            f"adata.{axis}_names.isin(names)."
        )
    elif isinstance(mask, pd.Series) and not pd.api.types.is_integer_dtype(mask.index):
        mask = _aligned(mask, names, axis)
    values = np.asarray(mask)
    if values.dtype != bool:
        if pd.isna(values).any():
            raise ValueError(f"mask_{axis} has missing values. Fill them with True or False.")
        if pd.api.types.infer_dtype(values) != "boolean":
            raise TypeError(
                f"mask_{axis} must be boolean, but it holds values such as {values.item(0)!r}. "
                "Compare them with the value to keep, as in `column == 1`."
            )
    if not values.any():
        raise ValueError(f"mask_{axis} is False throughout, which leaves nothing to fit.")
    return values.astype(bool)


def read_gene_symbols(adata: AnnData, genes: Iterable[str], column: str | None) -> list[str]:
    """What to call `genes`: their entry in `var[column]`, or their own name if they have none."""
    if column is None:
        return list(genes)
    frames = [adata.var] if adata.raw is None else [adata.raw.var, adata.var]
    symbols: dict[str, str] = {}
    for var in [frame for frame in frames if column in frame.columns] or [adata.var]:
        values = read_column(var, column, "adata.var").set_axis(axis_names(var))
        symbols.update(values.dropna().astype(str))
    return [symbols.get(gene) or gene for gene in genes]


def _aligned(mask: pd.Series, names: pd.Index, axis: str) -> pd.Series:
    if mask.index.equals(names):
        return mask
    if not (mask.index.is_unique and names.isin(mask.index).all()):
        raise ValueError(
            f"The index of mask_{axis} does not match adata.{axis}_names. "
            "Pass its .to_numpy() to go by position."
        )
    return mask.loc[names]
