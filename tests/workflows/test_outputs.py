import errno
import os
from pathlib import Path

import pytest

from synthct import InputError, SynthctError
from synthct.storage.safe_write import output_file, output_folder, remove, together, write_text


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
    def run():
        return output_folder(tmp_path / "out", overwrite=True, ours=["*.dcm"])

    with run() as first:
        (first / "first.dcm").touch()
        with pytest.raises(InputError, match="Another run is writing"), run():
            pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["first.dcm", "out"]


def test_what_appears_during_a_run_is_not_replaced(tmp_path):
    def race():
        with output_file(tmp_path / "a.txt", overwrite=False) as partial:
            partial.write_text("ours")
            (tmp_path / "a.txt").write_text("theirs")

    with pytest.raises(InputError, match="already exists"):
        race()
    assert texts(tmp_path) == {"a.txt": "theirs"}


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def write_result(folder, text):
    with together():
        remove(folder / "out" / "report")
        remove(folder / "stale")
        with output_folder(folder / "out", overwrite=True, ours=["*"]) as partial:
            write_text(partial / "image", text, overwrite=False)
        write_text(folder / "out" / "report", text, overwrite=True)
        write_text(folder / "table", text, overwrite=True)


def test_the_files_of_a_result_are_replaced_together(tmp_path):
    write_result(tmp_path, "old")
    (tmp_path / "stale").write_text("old")
    write_result(tmp_path, "new")
    assert texts(tmp_path) == {"out/image": "new", "out/report": "new", "table": "new"}


@pytest.mark.parametrize("held", ["out", "table", "stale"])
def test_a_file_that_windows_holds_open_costs_none_of_the_result(tmp_path, monkeypatch, held):
    write_result(tmp_path, "old")
    (tmp_path / "stale").write_text("old")
    before, replace = texts(tmp_path), Path.replace

    def refusing(source, target):
        if source == tmp_path / held:
            raise PermissionError(errno.EACCES, "It is being used by another process")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", refusing)
    with pytest.raises(SynthctError, match=f"{held} could not be written: It is being used"):
        write_result(tmp_path, "new")
    assert texts(tmp_path) == before


@pytest.mark.parametrize("protected", ["table", "out", "out/image"])
def test_a_write_protected_result_is_kept(tmp_path, monkeypatch, protected):
    write_result(tmp_path, "old")
    access = os.access  # File modes would not stop an administrator who runs the tests.
    monkeypatch.setattr(
        os,
        "access",
        lambda p, mode: access(p, mode) and (p, mode) != (tmp_path / protected, os.W_OK),
    )
    with pytest.raises(InputError, match="write-protected"):
        write_result(tmp_path, "new")
    assert set(texts(tmp_path).values()) == {"old"}


def test_one_name_for_two_outputs_is_refused(tmp_path):
    def twice():
        with together():
            for text in ("table", "report"):
                write_text(tmp_path / "a", text, overwrite=True)

    with pytest.raises(InputError, match="two outputs"):
        twice()
    assert not list(tmp_path.iterdir())
