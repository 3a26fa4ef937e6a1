"""CSV in which text stays text when a spreadsheet opens it."""

import pandas as pd


def csv_text(table: pd.DataFrame) -> str:
    """Text that starts as a formula does gets an apostrophe in front. Numbers stay as they are."""
    texts = table.select_dtypes(exclude="number").columns
    guarded = table.assign(**{name: table[name].str.replace(r"^(?=\s*[=+\-@])", "'", regex=True) for name in texts})
    return guarded.to_csv(index=False, lineterminator="\n")
