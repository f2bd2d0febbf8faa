import errno

import pytest

from synthct import InputError, SynthctError
from synthct.core.safe_write import output_folder, write_text


def test_a_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "a.txt"
    write_text(path, "first", overwrite=False)
    with pytest.raises(InputError, match="--overwrite"):
        write_text(path, "second", overwrite=False)
    assert path.read_text() == "first"
    write_text(path, "third", overwrite=True)
    assert path.read_text() == "third"


def test_a_full_disk_keeps_the_earlier_result_and_leaves_nothing_else(tmp_path):
    def fill_the_disk():
        with output_folder(tmp_path / "out", overwrite=True, ours=["*.dcm"]) as partial:
            (partial / "new.dcm").touch()
            raise OSError(errno.ENOSPC, "No space left on device")

    write_text(tmp_path / "out" / "old.dcm", "", overwrite=False)
    with pytest.raises(SynthctError, match="No space left"):
        fill_the_disk()
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["old.dcm", "out"]


def test_overwrite_never_removes_other_peoples_files(tmp_path):
    (tmp_path / "thesis.docx").touch()
    with (
        pytest.raises(InputError, match="thesis"),
        output_folder(tmp_path, overwrite=True, ours=["*.dcm"]),
    ):
        pass
    assert (tmp_path / "thesis.docx").exists()


def test_of_two_runs_into_one_folder_the_later_is_refused(tmp_path):
    def race():
        with output_folder(tmp_path / "out", overwrite=False, ours=["*.dcm"]) as slow:
            (slow / "slow.dcm").touch()
            with output_folder(tmp_path / "out", overwrite=False, ours=["*.dcm"]) as quick:
                (quick / "quick.dcm").touch()

    with pytest.raises(InputError, match="holds a result"):
        race()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["quick.dcm"]
