"""Find each case's file in a folder of results, such as the sCTs that `predict` writes."""

import unicodedata
from collections import defaultdict
from pathlib import Path

from synthct.core.errors import InputError
from synthct.io.folders import list_folder
from synthct.io.formats.image_file import image_suffix


class CaseOutputs:
    """Finds `<case>.mha`, `<role>_<case>.mha` or `<case>/`, in any image format or letter case."""

    def __init__(self, folder: Path, *, role: str) -> None:
        self.folder, self.role = folder, role
        self.paths: dict[str, list[Path]] = defaultdict(list)
        for entry in list_folder(folder):
            path = Path(entry)
            suffix = "" if entry.is_dir() else image_suffix(path)
            if suffix or entry.is_dir():
                self.paths[self._key(path.name[: len(path.name) - len(suffix)])].append(path)

    def __contains__(self, case: str) -> bool:
        return self._key(case) in self.paths

    def of(self, case: str) -> Path:
        """Return one case's entry."""
        found = self.paths.get(self._key(case), [])
        if len(found) > 1:
            raise InputError(
                f"Both {found[0]} and {found[1]} could be its {self.role}. Remove one."
            )
        if not found:
            raise InputError(
                f"{self.folder} has no {self.role} for it. Name it {case}.mha, "
                f"{self.role.lower()}_{case}.mha or {case}/."
            )
        return found[0]

    def unclaimed(self, cases: list[str]) -> list[Path]:
        """Return the entries that belong to none of the cases."""
        claimed = set(map(self._key, cases))
        return [path for key, paths in self.paths.items() if key not in claimed for path in paths]

    def _key(self, name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold().removeprefix(f"{self.role.lower()}_")
