"""Keep identity out of an anonymous report."""

import re
from collections.abc import Iterable

_UID = r"\d+(?:\.\d+){5,}"
_DISTINCTIVE_BYTES = 5


class Hider:
    """Blanks UIDs and known names, such as a patient's in the name of a structure.

    A short name is blanked only where it is a word of its own, and an initial or a number of two
    digits never. Length is in UTF-8 bytes, so that a Chinese name counts as it should.
    """

    def __init__(self, private: Iterable[str]) -> None:
        words = {word for text in private for word in (text, *re.split(r"[\^=]| \| ", text))}
        choices = [_UID]
        for word in sorted(words, key=len, reverse=True):
            size = len(word.encode(errors="replace"))
            if size >= _DISTINCTIVE_BYTES:
                choices.append(re.escape(word))
            elif size > (1 if word.isalpha() else 2):
                choices.append(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])")
        self._pattern = re.compile("|".join(choices), re.IGNORECASE)

    def __call__(self, text: object) -> str:
        return self._pattern.sub("[hidden]", str(text))
