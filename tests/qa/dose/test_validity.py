import pytest

from synthct.core.provenance import Provenance
from synthct.qa.dose.validity import sct_verdict_checks


@pytest.mark.parametrize(("version", "status"), [("0.1.0", "review"), ("0.2.0", "pass")])
def test_a_pass_from_the_first_release_is_no_evidence(version, status):
    provenance = Provenance("patch-flow", "pass", version=version)
    assert sct_verdict_checks(provenance, has_ct=False)[0].status == status
