"""CSV in which text stays text when a spreadsheet opens it."""

from typing import Any

import pandas as pd


def inert(text: Any) -> Any:
    """Text that starts as a formula does gets an apostrophe in front."""
    return f"'{text}" if isinstance(text, str) and text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude="number").columns
    guarded = table.assign(**{name: table[name].map(inert) for name in texts})
    return guarded.rename(columns=inert).to_csv(index=False, lineterminator="\n")
