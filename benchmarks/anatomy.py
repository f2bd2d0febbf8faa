"""Heads, chests, abdomens, pelves and metal: `python benchmarks/anatomy.py [PART ...]`.

Each part prints its figures, and draws every case in three planes into `benchmarks/work/anatomy`.
"""

from typing import Literal

import cyclopts
from sites.changes import changes
from sites.copies import copies
from sites.outlines import outlines
from sites.pairs import pairs
from sites.verdicts import verdicts


def main(*names: Literal["outlines", "copies", "changes", "pairs", "verdicts"]):
    """Run the parts named, or all."""
    for part in (outlines, copies, changes, pairs, verdicts):
        if part.__name__ in names or not names:
            part()


if __name__ == "__main__":
    cyclopts.run(main)
