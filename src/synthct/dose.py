"""The dose commands and their results."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from synthct.core.dose import Dose as Dose
    from synthct.dosimetry.calculation import DoseSettings as DoseSettings
    from synthct.qa.dose.comparison import DoseComparison as DoseComparison
    from synthct.workflows.dose.calculate import calculate as calculate
    from synthct.workflows.dose.check import check as check
    from synthct.workflows.dose.compare import compare as compare
    from synthct.workflows.dose.range import range as range
    from synthct.workflows.dose.results import CalculatedDose as CalculatedDose
    from synthct.workflows.dose.results import DoseCheck as DoseCheck
    from synthct.workflows.dose.results import DoseCohortComparison as DoseCohortComparison
    from synthct.workflows.dose.results import RangeCheck as RangeCheck

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "synthct",
    submod_attrs={
        "core.dose": ["Dose"],
        "dosimetry.calculation": ["DoseSettings"],
        "qa.dose.comparison": ["DoseComparison"],
        "workflows.dose.calculate": ["calculate"],
        "workflows.dose.check": ["check"],
        "workflows.dose.compare": ["compare"],
        "workflows.dose.range": ["range"],
        "workflows.dose.results": [
            "CalculatedDose",
            "DoseCheck",
            "DoseCohortComparison",
            "RangeCheck",
        ],
    },
)
