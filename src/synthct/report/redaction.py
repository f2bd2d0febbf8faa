"""Keep identity out of an anonymous report."""

import re
from collections.abc import Iterable

_UID = r"\d+(?:\.\d+){5,}"
_DISTINCTIVE_BYTES = 5


class Redactor:
    """Redact UIDs and known names from text, such as a patient's name in a structure's name.

    A short name is redacted only as a whole word. Initials and two-digit numbers are never
    redacted. Length is counted in UTF-8 bytes, so that a Chinese name does not count as short.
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
