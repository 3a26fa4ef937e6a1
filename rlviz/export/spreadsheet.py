"""CSV in which text stays text when a spreadsheet opens it."""

import pandas as pd


def inert(text: str) -> str:
    """Text that starts as a formula does gets an apostrophe in front."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def csv_text(table: pd.DataFrame) -> str:
    texts = table.select_dtypes(exclude="number").columns
    guarded = table.assign(**{name: table[name].map(inert) for name in texts})
    return guarded.to_csv(index=False, lineterminator="\n")
