import re

import pytest


@pytest.mark.parametrize("group", [(), ("dose",), ("challenge",)])
def test_every_listed_command_says_what_it_does(cli, group):
    listing = cli(*group, "--help").out
    assert "Commands" in listing
    assert not re.findall(r"^\W ([a-z]+) +\W$", listing, re.MULTILINE)


def test_an_unquoted_path_with_a_space_gets_the_remedy(cli):
    result = cli("inspect", "My", "Patients")
    assert (result.status, "double quotes" in result.err) == (2, True)
