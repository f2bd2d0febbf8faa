"""Tell targets from organs, and give structures the same names in every patient."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from synthct.core.errors import InputError
from synthct.core.structures import Structure, StructureSet, name_key

_TARGET_KINDS = ("PTV", "CTV", "GTV")


def with_aliases(structures: StructureSet, aliases: Mapping[str, Sequence[str]]) -> StructureSet:
    """Rename each structure that goes by an alias, unless the set has the preferred name too."""
    renamed = {}
    for preferred, others in aliases.items():
        keys = {name_key(name) for name in others}
        found = [s.name for s in structures.structures if name_key(s.name) == name_key(preferred)]
        found = found or [s.name for s in structures.structures if name_key(s.name) in keys]
        if len(found) > 1:
            raise InputError(
                f"{structures.name} has {' and '.join(found)}, which all stand for '{preferred}'. "
                "Remove one from the aliases."
            )
        renamed.update(dict.fromkeys(found, preferred))
    listed = tuple(replace(s, name=renamed.get(s.name, s.name)) for s in structures.structures)
    return replace(structures, structures=listed)


def find_targets(structures: StructureSet, target: str | None = None) -> list[Structure]:
    """Return the structure named, or else the PTVs, failing those the CTVs, or the GTVs."""
    if target is not None:
        return [structures.named(target)]
    for kind in _TARGET_KINDS:
        if found := [s for s in structures.structures if _kind(s) == kind]:
            return found
    return []


def is_organ(structure: Structure) -> bool:
    """Say whether neither its type nor its name makes it a target or a part of the couch."""
    labels = f"{structure.kind} {structure.name}".upper()
    return structure.kind != "SUPPORT" and not any(kind in labels for kind in _TARGET_KINDS)


def _kind(structure: Structure) -> str:
    """Go by the name only where it is the preferred one or the set states no type."""
    if structure.name.upper() in _TARGET_KINDS:
        return structure.name.upper()
    named = re.match("|".join(_TARGET_KINDS), structure.name.upper())
    return structure.kind or (named[0] if named else "")
