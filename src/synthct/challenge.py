"""The commands for entering the SynthRAD challenge."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from synthct.workflows.challenge.case import Entry as Entry
    from synthct.workflows.challenge.container import container as container
    from synthct.workflows.challenge.zip import zip as zip

__getattr__, __dir__, __all__ = lazy_loader.attach(
    "synthct",
    submod_attrs={
        "workflows.challenge.case": ["Entry"],
        "workflows.challenge.container": ["container"],
        "workflows.challenge.zip": ["zip"],
    },
)
