"""The dose commands."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from synthct.workflows.dose_compare import compare as compare

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "synthct", submod_attrs={"workflows.dose_compare": ["compare"]}
)
