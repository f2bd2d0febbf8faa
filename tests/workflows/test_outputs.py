import contextlib
import errno
import os
from pathlib import Path

import pytest

from synthct import InputError, SynthctError
from synthct.workflows.outputs import Outputs, Place


def write_text(path, text, *, overwrite):
    with Outputs(overwrite=overwrite) as outputs:
        outputs.claim(Place(path))
        outputs.write_text(path, text)


@contextlib.contextmanager
def output_folder(path, *, overwrite=True):
    with Outputs(overwrite=overwrite) as outputs:
        outputs.claim(Place(path, ["*.dcm"]))
        with outputs.staged(path) as partial:
            yield partial


def visible(folder):
    return [path for path in folder.rglob("*") if ".synthct" not in path.parts]


def test_a_file_is_replaced_only_on_request(tmp_path):
    path = tmp_path / "a.txt"
    write_text(path, "first", overwrite=False)
    with pytest.raises(InputError, match="--overwrite"):
        write_text(path, "second", overwrite=False)
    assert path.read_text() == "first"
    write_text(path, "third", overwrite=True)
    assert path.read_text() == "third"


def test_a_file_that_was_edited_is_not_replaced(tmp_path):
    write_text(tmp_path / "a.txt", "ours", overwrite=False)
    (tmp_path / "a.txt").write_text("mine")
    with pytest.raises(InputError, match="changed since"):
        write_text(tmp_path / "a.txt", "new", overwrite=True)
    assert (tmp_path / "a.txt").read_text() == "mine"


def test_a_full_disk_keeps_the_earlier_result_and_leaves_nothing_else(tmp_path):
    def fill_the_disk():
        with output_folder(tmp_path / "out") as partial:
            (partial / "new.dcm").touch()
            raise OSError(errno.ENOSPC, "No space left on device")

    with output_folder(tmp_path / "out") as earlier:
        (earlier / "old.dcm").touch()
    with pytest.raises(SynthctError, match="No space left"):
        fill_the_disk()
    assert sorted(path.name for path in visible(tmp_path)) == ["old.dcm", "out"]


def test_overwrite_never_removes_other_peoples_files(tmp_path):
    (tmp_path / "thesis.docx").touch()
    with pytest.raises(InputError, match="thesis"), output_folder(tmp_path):
        pass
    assert (tmp_path / "thesis.docx").exists()


def test_of_two_runs_into_one_folder_the_later_is_refused(tmp_path):
    with output_folder(tmp_path / "out") as first:
        (first / "first.dcm").touch()
        with (
            pytest.raises(InputError, match="Another run is writing"),
            output_folder(tmp_path / "out"),
        ):
            pass
    assert sorted(path.name for path in visible(tmp_path)) == ["first.dcm", "out"]


def test_what_appears_during_a_run_is_not_replaced(tmp_path):
    def race():
        with Outputs(overwrite=False) as outputs:
            outputs.claim(Place(tmp_path / "a.txt"))
            outputs.write_text(tmp_path / "a.txt", "ours")
            (tmp_path / "a.txt").write_text("theirs")

    with pytest.raises(InputError, match="already exists"):
        race()
    assert texts(tmp_path) == {"a.txt": "theirs"}


def texts(folder):
    files = (path for path in visible(folder) if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


def write_result(folder, text):
    with Outputs(overwrite=True) as outputs:
        outputs.claim(
            Place(folder / "out", ["*"]), Place(folder / "table"), Place(folder / "stale")
        )
        outputs.remove(folder / "stale")
        for name in ("out/image", "out/report", "table"):
            outputs.write_text(folder / name, text)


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
        Outputs(overwrite=True).claim(Place(tmp_path / "a"), Place(tmp_path / "a"))

    with pytest.raises(InputError, match="two outputs"):
        twice()
    assert not list(tmp_path.iterdir())
