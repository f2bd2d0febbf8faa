import pytest
from pydantic import Field

from synthct import InputError
from synthct.core.settings import Settings, load_settings


class Beam(Settings):
    energy_mv: float


class Site(Settings):
    folder: str = ""
    beams: tuple[Beam, ...] = Field((Beam(energy_mv=6),), min_length=1)


def loaded(folder, content):
    (folder / "site.toml").write_bytes(content)
    return load_settings(Site, folder / "site.toml")


def test_a_file_as_notepad_saves_it_is_read(tmp_path):
    site = loaded(tmp_path, "folder = 'C:\\Ärzte'\r\n".encode("utf-8-sig"))
    assert site.folder == "C:\\Ärzte"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no settings"),
        (b'folder = "C:\\Users"', "Windows path single"),
        ("folder = 'a'".encode("utf-16"), "Save it again as UTF-8"),
        (b"[[beams]]\nenergy = 6", r"beams.0: unknown key 'energy'. Did you mean 'energy_mv'\?$"),
    ],
)
def test_a_slip_is_refused_with_its_one_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        loaded(tmp_path, content)
