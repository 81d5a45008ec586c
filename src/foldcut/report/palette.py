"""The domains' colours, which are the same in every view."""

# The Okabe-Ito palette, extended with colours by Paul Tol. Both are designed for colour-blind readers.
_COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
    "#332288",
    "#999933",
    "#882255",
)
NO_DOMAIN_COLOUR = "#BBBBBB"


def get_domain_colour(number: int) -> str:
    """Return the `#RRGGBB` colour of the domain with the 1-based `number`, or grey for 0."""
    return _COLOURS[(number - 1) % len(_COLOURS)] if number else NO_DOMAIN_COLOUR


def get_text_colour(background: str) -> str:
    """Return black or white, whichever has more contrast on the `#RRGGBB` colour `background`."""
    red, green, blue = bytes.fromhex(background[1:])
    return "#000" if 0.3 * red + 0.59 * green + 0.11 * blue > 125 else "#fff"
