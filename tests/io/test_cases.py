import csv

import pytest

from synthct.core.errors import InputError
from synthct.io.case_outputs import CaseOutputs
from synthct.io.case_roles import PLANNED_SCANS
from synthct.io.cases import find_cases, is_cohort
from synthct.io.tables import write_csv


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def test_a_patient_folder_names_its_files_in_any_letter_case(tmp_path):
    names = (
        "MR/1.dcm",
        "Ct.NII.GZ",
        "ct.json",
        "mask.mhd",
        "mask.raw",
        "CT_RTSTRUCT.dcm",
        "MR_RTSTRUCT.dcm",
        "sCT/1.dcm",
        "plan.dcm",
        "RTDOSE.dcm",
        "registration.dcm",
        "._ct.mha",
    )
    folder = touch(tmp_path / "Zoë", *names)
    (case,) = find_cases(tmp_path)
    assert (case.name, case.modality, case.source, case.problem) == (
        "Zoë",
        "MR",
        {"image": folder / "MR"},
        None,
    )
    found = (case.ct, case.mask, case.sct, case.structures, case.plan, case.dose, case.registration)
    assert [path.name for path in found] == [
        "Ct.NII.GZ",
        "mask.mhd",
        "sCT",
        "CT_RTSTRUCT.dcm",
        "plan.dcm",
        "RTDOSE.dcm",
        "registration.dcm",
    ]
    assert find_cases(folder) == [case]
    assert [is_cohort(path) for path in (tmp_path, folder, folder / "MR")] == [True, False, False]


def test_channels_are_named_and_masks_are_not_channels(tmp_path):
    touch(tmp_path, "a/mr_water.nii", "a/MR-F.nii", "a/mr_opp/1.dcm", "a/mr_mask.nii")
    assert set(find_cases(tmp_path)[0].source) == {"water", "fat", "opposed_phase"}


def test_patients_and_slices_named_mr_are_not_channels(tmp_path):
    touch(tmp_path, "MR_001/mr/MR.1.2.dcm", "MR_pelvis_2/mr.mha")
    assert [case.name for case in find_cases(tmp_path)] == ["MR_001", "MR_pelvis_2"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            [
                "Train/Task1/AB/1ABA005/mr.mha",
                "Train/Task1/AB/overviews/1ABA005.png",
                "Train/Task1/HN/1HNC001/mr.mha",
                "Train/license.pdf",
            ],
            [("1ABA005", "AB", "MR"), ("1HNC001", "HN", "MR")],
        ),
        (
            [
                "Task2/brain/2BA001/cbct.nii.gz",
                "Task2/pelvis/2PC010/cbct.nii.gz",
                "Task2/pelvis/overview/2_pelvis_train.xlsx",
            ],
            [("2BA001", "brain", "CBCT"), ("2PC010", "pelvis", "CBCT")],
        ),
    ],
)
def test_synthrad_trees_work_as_downloaded(tmp_path, files, expected):
    assert [(c.name, c.region, c.modality) for c in find_cases(touch(tmp_path, *files))] == expected


def test_visits_of_one_patient_stay_together(tmp_path):
    touch(tmp_path, "a/day1/mr.mha", "a/day2/mr.mha", "b/day1/mr.mha", "b/day3/mr.mha")
    cases = [(case.name, case.patient) for case in find_cases(tmp_path)]
    assert cases == [("a_day1", "a"), ("a_day2", "a"), ("b_day1", "b"), ("b_day3", "b")]


def test_a_bad_folder_is_a_problem_of_that_case_alone(tmp_path):
    touch(tmp_path, "a/mr.mha", "b/t1.mha", "c/ct.mha", "c/ct.nii", "d/mr.mha", "d/cbct.mha")
    good, unnamed, doubled, both = find_cases(tmp_path)
    assert good.problem is None
    assert "nothing named" in unnamed.problem
    assert "could be the ct" in doubled.problem
    assert "both an MR and a CBCT" in both.problem
    assert find_cases(tmp_path / "d", modality="CBCT")[0].source["image"].name == "cbct.mha"


@pytest.mark.parametrize(
    "text",
    [
        "name,mr,ct\nZoë,a/mr.mha,a/ct.mha\n",
        "\ufeffName;MR;CT;Weight\r\nZoë;a\\mr.mha;a\\ct.mha;71,5\r\n;;;\r\n",
        "sep=;\ncase;MR path;CT path\nZoë;a/mr.mha;a/ct.mha",
        "Pelvis cohort\t\n\n Patient ID \tmri\tct\t\n Zoë \t a/mr.mha\ta/ct.mha\t\n",
        'name, mr, ct\r"Zoë", """a/mr.mha""", ./a/ct.mha\r',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    touch(tmp_path, "a/mr.mha", "a/ct.mha")
    (tmp_path / "cases.CSV").write_bytes(text.encode())
    (case,) = find_cases(tmp_path / "cases.CSV")
    assert (case.name, case.problem) == ("Zoë", None)
    assert (case.source, case.ct) == ({"image": tmp_path / "a/mr.mha"}, tmp_path / "a/ct.mha")


def test_rows_get_safe_distinct_names_and_their_own_problems(tmp_path):
    touch(tmp_path, "w.mha")
    (tmp_path / "c.csv").write_text(
        "patient,mr_in,problem\n../x,w.mha,\n../x,gone.mha,\ny,w.mha,Check\n"
    )
    first, second, third = find_cases(tmp_path / "c.csv")
    assert (first.name, second.name, first.patient == second.patient) == ("_x_1", "_x_2", True)
    assert first.problem is None
    assert "line 3" in second.problem
    assert "gone.mha does not exist" in second.problem
    assert "Check" in third.problem


def test_a_result_is_found_however_its_accents_are_stored(tmp_path):
    touch(tmp_path, "sct_Zoe\u0308.mha")
    assert CaseOutputs(tmp_path, role="sCT").of("Zo\u00eb").is_file()


def test_goals_are_read_from_a_list_that_names_no_sct(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("name,ct_folder,prescription\na,ct.mha,60\n")
    assert [entry.prescription_gy for entry in find_cases(path, roles=PLANNED_SCANS)] == [60]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"name,mr,maks\na,b,c", "Did you mean 'mask'"),
        (b"name,mr,MRI\na,b,c", "two columns"),
        (b"name,mr\na,b\nA,c", "2 cases named"),
        (b"name,mr\na,b,c", "more cells"),
        (b"name,mr\nZo\xeb,b", "CSV UTF-8"),
        (b'name,mr,note\na,b,"thin\nc,d,\n', "quotes"),
        (b"name,mr\n", "no cases"),
        (b"a,b\n1,2", "no cases"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, content, message):
    (tmp_path / "cases.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        find_cases(tmp_path / "cases.csv")


def test_written_text_is_never_a_formula_and_reads_back(tmp_path):
    touch(tmp_path, "-mr.mha")
    rows = [{"patient": "=1+1", "mr": "-mr.mha", "error": -2.5, "other": None}]
    write_csv(tmp_path / "cases.csv", rows)
    with (tmp_path / "cases.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file))[1] == ["'=1+1", "'-mr.mha", "-2.5", ""]
    (case,) = find_cases(tmp_path / "cases.csv")
    assert (case.patient, case.problem) == ("=1+1", None)
