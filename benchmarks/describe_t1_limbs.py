"""Bring the card of the bundled `t1-limbs` up to date. Its weights and calibration stay.

    python benchmarks/describe_t1_limbs.py

Run it when the outline, a measure or the card's format changes. It uses only the `ibsi-sts`
patients that the model was trained and validated on.
"""

import tempfile
from pathlib import Path

from common import public_data
from recalibrate import VALIDATION_PATIENTS

import synthct
from synthct.core.card import CARD_NAME, MODEL_FORMAT
from synthct.core.progress import silent
from synthct.learning.cluster import join_cluster
from synthct.learning.hardware import Hardware
from synthct.learning.validation import score, water_scores
from synthct.qa.scan.scope import described, described_anatomy, some_pairs
from synthct.synthesis.prepared import PreparedData
from synthct.synthesis.training_pairs import training_pairs


def main(work: Path):
    (model,) = synthct.load_models("t1-limbs")
    card, prepared = model.card, PreparedData(work / "ibsi-sts")
    synthct.prepare(public_data("ibsi-sts"), prepared.folder, recipe=card.recipe, report=False)
    cases = [c for c in prepared.manifest().cases if c.fingerprint in card.scope.fingerprints]
    if len(cases) != len(card.scope.fingerprints):
        raise SystemExit(f"Only {len(cases)} of the model's scans were prepared.")
    held = [case for case in cases if case.name in VALIDATION_PATIENTS]
    by_name = training_pairs(prepared, held, card.recipe, cache=work / "arrays", progress=silent)
    pairs, hardware = list(by_name.values()), Hardware.pick("cpu", "float32")
    card = card.changed(
        format_version=MODEL_FORMAT,
        scope=described(card.scope, cases, some_pairs(prepared, cases)),
        validation=score(model.method, pairs, hardware, join_cluster(hardware)),
        water=water_scores(pairs),
        anatomy=described_anatomy(prepared, cases, model.method, card.recipe),
    )
    (model.folder / CARD_NAME).write_text(card.model_dump_json(indent=2) + "\n", encoding="utf-8")
    print(f"Model: {card.validation}\nWater: {card.water}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:  # Pairs made earlier may be out of date.
        main(Path(temporary))
