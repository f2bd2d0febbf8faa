"""One name for each Dixon image, however a vendor or a user spells it."""

import re

_SPELLINGS = {
    "water": ("water", "w"),
    "fat": ("fat", "f"),
    "in_phase": ("in_phase", "inphase", "in", "ip"),
    "opposed_phase": (
        *("opposed_phase", "opposedphase", "opp_phase", "opposed", "opp", "op"),
        *("out_phase", "outphase", "out_of_phase", "out"),
    ),
}
DIXON_CHANNELS = tuple(_SPELLINGS)
_BY_SPELLING = {word: name for name, words in _SPELLINGS.items() for word in words}


def plain_word(text: str) -> str:
    """Return text in lower case, with each run of spaces and punctuation as one underscore."""
    return re.sub(r"[\W_]+", "_", text.casefold()).strip("_")


def channel_name(text: str) -> str:
    """Return the name under which a model knows this channel, such as `water` for `W`."""
    return _BY_SPELLING.get(plain_word(text), plain_word(text))
