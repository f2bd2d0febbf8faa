import pytest

from synthct.core.errors import InputError
from synthct.learning.recipe_book import bundled_recipes, load_recipe, recipe_as_toml


@pytest.mark.parametrize("name", bundled_recipes())
def test_a_printed_recipe_reads_back_the_same(name, tmp_path):
    recipes = [load_recipe(name, modality=modality) for modality in ("MR", "CBCT")]
    path = tmp_path / "copy.toml"
    path.write_text(recipe_as_toml(*recipes))
    assert [load_recipe(path, modality=modality) for modality in ("MR", "CBCT")] == recipes


def test_the_command_line_beats_the_file_which_beats_its_base(cli, tmp_path):
    path = tmp_path / "site.toml"
    path.write_text('base = "patch-flow-large"\n[training]\nbatch_size = 7\nseed = 1\n')
    result = cli(
        "train", "--dry-run", "--recipe", path, "--set", "training.seed=2", "--minutes", 5, "--json"
    )
    training = result.json["recipe"]["training"]
    assert (training["batch_size"], training["seed"]) == (7, 2)
    assert (training["minutes"], training["steps"]) == (5, None)
    assert result.json["parameters"] >= 25_000_000


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--recipe", "patchflow"], "Did you mean 'patch-flow'?"),
        (["--set", "training.bach_size=2"], "Did you mean 'batch_size'?"),
        (["--set", "batch_size=2"], "to change. Did you mean 'training.batch_size'?"),
        (["--set", "steps=2"], "Did you mean 'training.steps' or 'settings.steps'?"),
        (["--set", "bach_size=2"], "Start it with one of: preparation,"),
        (["--set", "training.batch_size=0"], "patch-flow, as changed: training.batch_size"),
        (["--set", "settings.widhts=[8,8]"], "Did you mean 'widths'?"),
        (["--set", "method=patch-flw"], "Did you mean 'patch-flow'?"),
        (["--set", "settings.patch=[1,50,50]"], "multiples of"),
        (["--set", "settings.flow_width=2049"], "less than or equal to 2048"),
        (["--set", "training.minutes="], "never ends"),
        (["--set", "training.seed"], "KEY=VALUE"),
        (["--minutes", "0"], "greater than 0"),
    ],
)
def test_a_wrong_recipe_is_explained(cli, options, expected):
    result = cli("train", "--dry-run", *options)
    assert result.status == 2
    assert expected in result.err


def test_a_preparation_that_would_be_ignored_is_refused(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text('[for_cbct.preparation]\nregistration = "rigid"\n')
    with pytest.raises(InputError, match="prepared alike"):
        load_recipe(path)
