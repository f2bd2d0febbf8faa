import numpy as np
import pytest
from support.rt_plans import plan_of

from synthct.core.errors import InputError
from synthct.dosimetry.density import load_density_curve, mass_density, materials_of
from synthct.dosimetry.machines import load_machine, machine_for
from synthct.dosimetry.physics import AIR, BONE, STEEL, TITANIUM, WATER


@pytest.mark.parametrize(
    ("distance_mm", "energy_mv", "fluence", "tesla"),
    [
        *[(1005, 15, None, 0), (995, 10, "FFF", 0), (900, 6, None, 0.35), (1435, 7, "FFF", 1.5)],
        *[(900, 6, "STANDARD", 0.35), (1435, 7, "STANDARD", 1.5)],
        *[(1000, energy_mv, "STANDARD", 0) for energy_mv in (4, 6, 8, 10, 15, 16, 18)],
    ],
)
def test_the_plan_chooses_the_machine(distance_mm, energy_mv, fluence, tesla):
    plan = plan_of(source_distance_mm=distance_mm, energy_mv=energy_mv, fluence=fluence)
    _, machine = machine_for(plan)
    mode = machine.mode_for(plan.beams[0])
    assert abs(machine.field_tesla) == tesla
    assert 0.15 < mode.equally_likely_mev().mean() / energy_mv < 0.35


@pytest.mark.parametrize(
    ("facts", "machine", "named"),
    [
        ({"energy_mv": 25}, None, "25 MV"),
        ({"fluence": "SRS"}, None, "mode SRS"),
        ({"source_distance_mm": 1005.1}, None, "1005.1 mm"),
        ({"source_distance_mm": 1435}, None, "1435 mm"),
        ({"source_distance_mm": 900, "fluence": "FFF"}, "linac", "900 mm"),
        ({"machine_name": "Elekta Unity1"}, None, "Tried: mr-linac-1.5t"),
    ],
)
def test_nothing_stands_in_for_a_missing_machine(facts, machine, named):
    with pytest.raises(InputError, match=f"No machine matches.*{named}"):
        machine_for(plan_of(**facts), machine)


def test_a_site_can_write_its_own_machine(tmp_path):
    path = tmp_path / "ours.toml"
    text = """
        source_distance_mm = 1000
        field_tesla = 0.5
        largest_field_mm = [300, 300]
        leaf_transmission = 0.02
        penumbra_sigma_mm = 1
        [[modes]]
        energy_mv = 18
        fluence = "standard"
        gy_per_mu = 0.01
        spectrum = [[1, 2], [4, 0]]
        profile = [[0, 1], [100, 1]]
    """
    path.write_text(text)
    name, machine = machine_for(plan_of(energy_mv=18), path)
    assert (name, machine.field_tesla) == ("ours", 0.5)
    assert machine.modes[0].equally_likely_mev().mean() == pytest.approx(2, rel=1e-3)
    path.write_text(text.replace("[4, 0]", "[4000, 0]"))
    with pytest.raises(InputError, match=r"ours\.toml.*spectrum"):
        load_machine(path)
    path.write_text(text.replace("[300, 300]", "[40, 40]"))
    with pytest.raises(InputError, match=r"ours\.toml: largest_field_mm"):
        load_machine(path)
    with pytest.raises(InputError, match=r"mr-linac-0\.35t, mr-linac-1\.5t"):
        load_machine("mr-linac")


def test_ct_numbers_become_density_and_material():
    density = load_density_curve().density(np.array([[-1024, 0, 50, 1500, 3000, 8000, 20_000]]))
    assert density[0] == pytest.approx([0.0012, 1, 1.038, 1.905, 2.79, 4.5, 7.9])
    assert materials_of(density).tolist() == [[AIR, WATER, WATER, BONE, BONE, TITANIUM, STEEL]]
    # Cortical bone has 0.5213 moles of electrons per gram, and water 0.5551.
    assert mass_density(1.85 * 0.5213 / 0.5551) == pytest.approx(1.85, rel=2e-3)
    assert mass_density(0.6) == pytest.approx(0.6)


@pytest.mark.parametrize(
    "points",
    [
        "[[0, 1], [-1000, 0], [900, 1.5]]",
        "[[-1000, 1.2], [0, 1000], [900, 1500]]",
        "[[0, 0], [1024, 1]]",
        "[[-1000, 0], [0, 1], [499, 1.3]]",
    ],
)
def test_an_unsorted_mis_scaled_or_short_curve_is_refused(tmp_path, points):
    (tmp_path / "curve.toml").write_text(f"points = {points}")
    with pytest.raises(InputError, match=r"curve\.toml: points"):
        load_density_curve(tmp_path / "curve.toml")


def test_a_curve_that_reaches_bone_is_flat_beyond_its_end(tmp_path):
    (tmp_path / "curve.toml").write_text("points = [[-1000, 0], [0, 1], [500, 1.3]]")
    density = load_density_curve(tmp_path / "curve.toml").density(np.array([[250, 3000]]))
    assert density[0] == pytest.approx([1.15, 1.3])


def test_a_curve_in_electron_density_gives_the_mass_density_of_each_material(tmp_path):
    # Moles of electrons per gram: water 0.5551, cortical bone 0.5213, titanium 22 / 47.867.
    bone, titanium = 1.85 * 0.5213 / 0.5551, 4.5 * 22 / 47.867 / 0.5551
    points = [[-1000, 0], [0, 1], [1200, bone], [7000, titanium]]
    (tmp_path / "curve.toml").write_text(f"quantity = 'electron'\npoints = {points}")
    curve = load_density_curve(tmp_path / "curve.toml")
    for kind in (np.int16, np.float32):
        density = curve.density(np.array([[-500, 0, 1200, 7000]], kind))
        assert density[0] == pytest.approx([0.5, 1, 1.85, 4.5], rel=3e-3)
