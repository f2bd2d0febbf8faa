"""The dose commands."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from synthct.dosimetry.calculation import DoseSettings as DoseSettings
    from synthct.workflows.dose_calculate import calculate as calculate
    from synthct.workflows.dose_check import check as check
    from synthct.workflows.dose_compare import compare as compare

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "synthct",
    submod_attrs={
        "dosimetry.calculation": ["DoseSettings"],
        "workflows.dose_calculate": ["calculate"],
        "workflows.dose_check": ["check"],
        "workflows.dose_compare": ["compare"],
    },
)
