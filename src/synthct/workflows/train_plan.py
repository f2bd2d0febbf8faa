"""Which models one `train` call makes, and from which cases."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from synthct.core.errors import InputError
from synthct.io.cases import safe_name
from synthct.synthesis.prepared import PreparedCase
from synthct.synthesis.splitting import fold_of_patients

MEMBER_SUFFIX = ".model"


@dataclass(frozen=True)
class Job:
    """One model to train.

    Attributes:
        name: Its folder in a set of models, such as `MR-AB-fold1.model`.
    """

    name: str
    region: str | None
    training: Sequence[PreparedCase]
    validation: Sequence[PreparedCase]

    @property
    def cases(self) -> list[PreparedCase]:
        return [*self.training, *self.validation]


def plan_jobs(cases: Sequence[PreparedCase], *, per_region: bool, folds: int | None) -> list[Job]:
    """Return a job for each modality and, if asked, each region and fold."""
    groups = defaultdict(list)
    for case in cases:
        if case.split in ("training", "validation"):
            if per_region and not case.region:
                raise InputError(
                    f"{case.name} has no region. List the cases with a `region` column."
                )
            groups[case.modality, case.region if per_region else None].append(case)
    if not groups:
        raise InputError(
            "Every pair was left out; `synthct prepare` says why. To learn from them all the "
            "same, pass --set preparation.keep_flagged=true."
        )
    jobs = []
    for (modality, region), group in sorted(groups.items(), key=lambda item: str(item[0])):
        _require_same_channels(group)
        name = safe_name(f"{modality}-{region}" if region else modality)
        if folds is None:
            held = {name: [case.split == "validation" for case in group]}
        else:
            fold = fold_of_patients(group, folds)
            held = {
                f"{name}-fold{n + 1}": [fold[c.patient] == n for c in group] for n in range(folds)
            }
        for member, marks in held.items():
            validation = [case for case, mark in zip(group, marks, strict=True) if mark]
            training = [case for case, mark in zip(group, marks, strict=True) if not mark]
            if not training:
                raise InputError(f"No case is left to train {member} on. Add patients.")
            jobs.append(Job(member + MEMBER_SUFFIX, region, training, validation))
    return jobs


def _require_same_channels(cases: Sequence[PreparedCase]) -> None:
    fullest = max(cases, key=lambda case: len(case.channels))
    for case in cases:
        if case.channels != fullest.channels:
            raise InputError(
                f"{case.name} has the channels {', '.join(case.channels)}, but {fullest.name} has "
                f"{', '.join(fullest.channels)}. Add what is missing, or take the case out."
            )
