"""Colours that read on light and on dark, and for colour-blind readers. The first six hues are Okabe and Ito's."""

BLUE, ORANGE, GREEN, PINK, SKY, RED = "#2b7fd4", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
VIOLET, BROWN = "#7a3fe8", "#945f3b"
SERIES = (BLUE, ORANGE, GREEN, PINK, SKY, RED, VIOLET, BROWN)
GREY = "#8690a2"
"""For guides and for what is left out, so never for a series."""
INK, PAPER = "#1d2433", "#ffffff"
"""Marks that must show on any colour are one of these, outlined in the other."""
SHADES = ((PAPER, 0), (PAPER, 0.5), (INK, 0.4))
"""What is mixed into the series' colours, and how much, each time that the actions have used them up."""


def series_colour(index: int) -> str:
    return SERIES[index % len(SERIES)]


def action_colour(action: int) -> str:
    """An action has this colour on every page. Atari's 18 each get one of their own."""
    tint, share = SHADES[action // len(SERIES) % len(SHADES)]
    pairs = zip(_channels(series_colour(action)), _channels(tint), strict=True)
    return "#" + bytes(round(own + share * (other - own)) for own, other in pairs).hex()


def faded(colour: str, opacity: float) -> str:
    red, green, blue = _channels(colour)
    return f"rgba({red},{green},{blue},{opacity})"


def _channels(colour: str) -> bytes:
    return bytes.fromhex(colour.removeprefix("#"))


SEQUENTIAL = "Viridis"
DIVERGING = [[0, BLUE], [0.5, faded(GREY, 0.15)], [1, RED]]
"""Zero lets the page show through, so that it recedes on light and on dark."""
