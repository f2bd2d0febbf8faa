"""The dose commands."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from synthct.dosimetry.calculation import DoseSettings as DoseSettings
    from synthct.workflows.dose.calculate import calculate as calculate
    from synthct.workflows.dose.check import check as check
    from synthct.workflows.dose.compare import compare as compare

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "synthct",
    submod_attrs={
        "dosimetry.calculation": ["DoseSettings"],
        "workflows.dose.calculate": ["calculate"],
        "workflows.dose.check": ["check"],
        "workflows.dose.compare": ["compare"],
    },
)
