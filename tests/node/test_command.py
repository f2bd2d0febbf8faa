"""`synthct serve`: its configuration, and the options that do not start a node."""

import re
import socket
import tomllib

import pytest
from support.dicom_maker import slices
from support.node_rig import archive, config_values, free_port, write_config

import synthct
from synthct.node.config import NodeSettings, node_settings

CBCT = {"name": "cbct", "modality": "CBCT", "planning_ct": True}
NO_MODEL = {"rules": [CBCT], "planning_cts": [{"caller": "SIM"}]}
TPS = config_values()["destinations"][0]


def test_the_example_shows_the_defaults_and_its_commented_keys_are_real(cli, tmp_path):
    example = cli("serve", "--example").out
    values = tomllib.loads(example)
    tables = {key: value for key, value in values.items() if isinstance(value, list)}
    assert NodeSettings.model_validate(values) == NodeSettings.model_validate(tables)
    (tmp_path / "node.toml").write_text(re.sub(r"(?m)^# (?=\[|\w+ = )", "", example))
    settings = node_settings(tmp_path / "node.toml")
    assert (settings.folder, settings.tls.key) == (tmp_path / "synthct-node", tmp_path / "node.key")
    assert settings.rules[0].model == (synthct.load_models("t1-limbs")[0].folder,)


def test_a_folder_that_is_named_like_a_bundled_model_is_refused(cli, tmp_path):
    path, folder = tmp_path / "node.toml", tmp_path / "t1-limbs"
    cli("serve", path, "--example")
    folder.mkdir()
    (folder / "card.json").touch()
    assert "both a bundled model and a folder" in cli("serve", path, "--check").err
    path.write_text(path.read_text().replace('"t1-limbs"', f"'{folder}'"))
    assert node_settings(path).rules[0].model == (folder,)


def test_the_example_is_written_to_a_new_file_only(cli, tmp_path):
    path = tmp_path / "node.toml"
    assert cli("serve", path, "--example").status == 0
    assert path.read_text(encoding="utf-8") == cli("serve", "--example").out
    path.write_text("# Mine")
    assert (cli("serve", path, "--example").status, path.read_text()) == (2, "# Mine")


def test_a_model_beside_the_configuration_is_found_from_anywhere(tmp_path):
    (tmp_path / "mine").mkdir()
    rule = {"name": "mr", "modality": "MR", "model": ["mine", "models/other"]}
    found = node_settings(write_config(tmp_path, rules=[rule])).rules[0].model
    assert found == (tmp_path / "mine", tmp_path / "models" / "other")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"address": "0.0.0.0"}, "List the [[callers]]"),
        ({"callers": [{"ae_title": "MR1"}]}, "callers.0.address"),
        ({"quiet_second": 3}, "Did you mean 'quiet_seconds'"),
        ({"ae_title": "A" * 17}, "no AE title"),
        ({"folder": "C:\temp"}, "single quotes"),
        ({"destinations": [TPS, TPS]}, "one name"),
        ({"destinations": [TPS | {"tls": True}]}, "Add the [tls] table"),
        ({"rules": [{"name": "mr", "modality": "MR"}]}, "give a model"),
        ({"rules": [CBCT]}, "Add [[planning_cts]]"),
        (NO_MODEL | {"planning_cts": [{}]}, "only planning CTs have"),
        (NO_MODEL | {"rules": [CBCT | {"ct_is_cbct": True}]}, "ct_is_cbct needs"),
        (NO_MODEL | {"rules": [CBCT | {"destinations": ["tpz"]}]}, "Did you mean 'tps'"),
    ],
)
def test_a_bad_configuration_is_refused(cli, tmp_path, changes, message):
    result = cli("serve", write_config(tmp_path, **changes), "--check")
    assert result.status == 2
    assert message in result.err
    assert "node.toml" in result.err


def test_check_tries_each_destination_and_stores_nothing(cli, tmp_path):
    with archive(pictures=False) as tps, socket.create_server(("127.0.0.1", 0)) as taken:
        good = cli("serve", write_config(tmp_path, tps.port, **NO_MODEL), "--check", "--json")
        tls = dict.fromkeys(("certificate", "key", "trusted"), "missing.pem")
        faults = {"port": taken.getsockname()[1], "least_free_gb": 1e9, "tls": tls}
        config = write_config(tmp_path, free_port(), **NO_MODEL, **faults)
        bad = cli("serve", config, "--check", "--json")
    assert (good.status, good.json["verdict"]) == (0, "pass")
    assert "echo. It takes no pictures" in good.json["checks"][-1]["message"]
    assert bad.status == 2
    failed = [check["name"] for check in bad.json["checks"] if check["status"] == "fail"]
    assert failed == ["folder", "ports", "tls", "to tps"]
    assert (tps.offered, list(tmp_path.iterdir())) == ([], [config])


def test_jobs_are_listed_released_and_discarded(cli, desk, copier, tmp_path):
    config = write_config(tmp_path, folder="node")
    assert "Start the node first" in cli("serve", config, "--jobs").err
    node, copier.verdict = desk(), "review"
    for _ in range(2):
        node.receive(slices(modality="MR"))
    node.wait()
    assert "A planted review." in cli("serve", config, "--jobs").out
    assert cli("serve", config, "--release", 1, "--json").json["state"] == "sending"
    assert cli("serve", config, "--discard", 2).status == 0
    assert node.outgoing() == [(1, "sct"), (1, "summary")]
    for options in (["--release", 2], ["--discard", 10**30], ["--jobs", "--check"]):
        assert cli("serve", config, *options).status == 2
