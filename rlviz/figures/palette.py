"""Colours that read on light and on dark, and for colour-blind readers. The hues are Okabe and Ito's."""

BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW = (
    "#2b7fd4",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#b8ab1f",
)
GREY = "#8690a2"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW, GREY)

SEQUENTIAL = "Viridis"
DIVERGING = [[0, BLUE], [0.5, "#d9dce3"], [1, RED]]


def action_colour(action: int) -> str:
    """An action has this colour on every page."""
    return SERIES[action % len(SERIES)]


def faded(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return f"rgba({red},{green},{blue},{opacity})"
