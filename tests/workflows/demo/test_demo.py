from pathlib import Path

import pytest
from PIL import Image

from synthct import read_scan


@pytest.mark.slow
def test_the_demo_leaves_a_dicom_series_scores_a_picture_and_a_report(cli, tmp_path):
    result = cli("demo", "-o", tmp_path / "demo", "--steps", 350, "--json")
    assert result.status == 0
    sct = read_scan(result.json["prediction"]["output"])
    assert (sct.identity.patient_id, sct.acquisition.is_synthetic) == ("DEMO", True)
    assert result.json["evaluation"]["mae"] < 100
    assert result.json["dose"]["gamma"]["3%/3mm"] > 90
    assert min(Image.open(result.json["picture"]).size) > 300
    assert "generic" in Path(result.json["report"]).read_text(encoding="utf-8").lower()
    assert "--overwrite" in cli("demo", "-o", tmp_path / "demo").err
