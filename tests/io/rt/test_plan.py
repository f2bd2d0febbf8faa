import numpy as np
import pytest
from pydicom import uid
from support.rt_plans import device, plan_dataset, positions, saved

from synthct.core.errors import InputError
from synthct.dosimetry.machines import machine_for
from synthct.io.rt.objects import item
from synthct.io.rt.plan import read_plan


@pytest.fixture
def dataset():
    return plan_dataset()


@pytest.fixture
def beam(dataset):
    return dataset.BeamSequence[0]


@pytest.mark.parametrize(
    ("archive", "pattern", "beams", "monitor_units", "turn_deg", "modes"),
    [
        ("pps-plans", "raystation*/RP*", 8, 5 * 2942.01, 358, {"6 MV STANDARD"}),
        ("pps-plans", "monaco*/*IMRT2.dcm", 3, 3 * 1399.35, 0, {"6 MV STANDARD"}),
        ("pps-plans", "pinnacle*/RTPLAN*", 2, 10 * 1065.6, 359.9, {"6 MV FFF"}),
        ("dicompyler-breast", "rtplan.dcm", 4, 7 * 367, 0, {"6 MV STANDARD", "10 MV STANDARD"}),
    ],
)
def test_public_plans_load(public_data, archive, pattern, beams, monitor_units, turn_deg, modes):
    plan = read_plan(next(public_data(archive).glob(pattern)))
    assert len(plan.beams) == beams
    assert sum(b.monitor_units[-1] for b in plan.beams) == pytest.approx(monitor_units, rel=1e-4)
    assert [np.ptp(b.gantry_deg) for b in plan.beams] == pytest.approx([turn_deg] * beams)
    name, machine = machine_for(plan)
    assert (name, {str(machine.mode_for(b)) for b in plan.beams}) == ("linac", modes)


def test_what_a_control_point_leaves_out_keeps_its_value(dataset, beam, tmp_path):
    moved = item(
        CumulativeMetersetWeight=10, BeamLimitingDevicePositionSequence=positions(X=(0, 5))
    )
    beam.ControlPointSequence.insert(1, moved)
    (read,) = read_plan(saved(dataset, tmp_path)).beams
    assert read.monitor_units.tolist() == [0, 40, 200]
    assert read.collimators[0].positions_mm[..., 0].tolist() == [[-20, 20], [0, 5], [0, 5]]
    assert read.collimators[1].positions_mm[..., 0].tolist() == [[-20, 20]] * 3


@pytest.mark.parametrize(
    ("part", "start", "direction", "stop", "expected"),
    [
        ("Gantry", 350, "CW", 10, 20),
        ("Gantry", 350, "CC", 10, -340),
        ("Gantry", 5, "CW", 5, 360),
        ("Gantry", 5, "NONE", 5, 0),
        ("PatientSupport", 170, "CC", 160, 350),  # The standard's own example.
    ],
)
def test_rotation_follows_its_direction(
    dataset, beam, tmp_path, part, start, direction, stop, expected
):
    first, last = beam.ControlPointSequence
    first.update(item(**{f"{part}Angle": start, f"{part}RotationDirection": direction}))
    last.update(item(**{f"{part}Angle": stop}))
    (read,) = read_plan(saved(dataset, tmp_path)).beams
    assert np.diff(read.gantry_deg + read.couch_deg) == pytest.approx([expected])


@pytest.mark.parametrize("kinds", [("MLCX1", "MLCX2"), ("MLCX", "MLCX")])
def test_stacked_layers_keep_their_own_leaves(dataset, beam, tmp_path, kinds):
    dataset.SOPClassUID = "1.2.246.352.70.1.70"
    beam.BeamLimitingDeviceSequence = [device(kinds[0], [-9, 9]), device(kinds[1], [-9, 0, 9])]
    stated = positions(**{kinds[1]: (-3, -4, 5, 6)}) + positions(**{kinds[0]: (-1, 2)})
    beam.ControlPointSequence[0].BeamLimitingDevicePositionSequence = stated
    one, two = read_plan(saved(dataset, tmp_path)).beams[0].collimators
    assert one.positions_mm[1].tolist() == [[-1], [2]]
    assert two.positions_mm[1].tolist() == [[-3, -4], [5, 6]]
    assert two.boundaries_mm.tolist() == [-9, 0, 9]


@pytest.mark.parametrize(
    ("level", "change", "named"),
    [
        ("plan", {"IonBeamSequence": [item(RadiationType="PROTON")]}, "PROTON plan"),
        ("plan", {"Modality": "RTDOSE", "SOPClassUID": uid.RTDoseStorage}, "not RTPLAN"),
        ("plan", {"FractionGroupSequence": []}, "no treatment beam"),
        ("meterset", {"BeamMeterset": None}, "no monitor units"),
        ("meterset", {"ReferencedBeamNumber": 2}, "beam number 2"),
        ("beam", {"RadiationType": "ELECTRON"}, "ELECTRON"),
        ("beam", {"RadiationType": "PROTON"}, "PROTON"),
        ("beam", {"WedgeSequence": [item(WedgeType="DYNAMIC")]}, "wedge"),
        ("beam", {"NumberOfBlocks": 1}, "block"),
        ("beam", {"GeneralAccessorySequence": [item(GeneralAccessoryID="Spoiler")]}, "Spoiler"),
        ("beam", {"NumberOfBoli": 1}, "bolus"),
        ("beam", {"ApplicatorSequence": [item(ApplicatorType="STEREOTACTIC")]}, "cone"),
        ("beam", {"BeamLimitingDeviceSequence": [device("IRIS")]}, "device 'IRIS'"),
        ("beam", {"SourceAxisDistance": None}, "SourceAxisDistance"),
        ("beam", {"FinalCumulativeMetersetWeight": 100}, "meterset weights"),
        ("beam", {"NumberOfControlPoints": 3}, "2 control points"),
        ("point", {"TableTopPitchAngle": 2.0}, "TableTopPitchAngle"),
        ("point", {"NominalBeamEnergy": 10}, "changing NominalBeamEnergy"),
        ("point", {"BeamLimitingDevicePositionSequence": positions(MLCY=(0, 1))}, "'MLCY'"),
    ],
)
def test_what_cannot_be_calculated_is_refused_by_name(
    dataset, beam, tmp_path, level, change, named
):
    meterset = dataset.FractionGroupSequence[0].ReferencedBeamSequence[0]
    point = beam.ControlPointSequence[1]
    {"plan": dataset, "meterset": meterset, "beam": beam, "point": point}[level].update(
        item(**change)
    )
    with pytest.raises(InputError, match=rf"plan\.dcm.*{named}"):
        read_plan(saved(dataset, tmp_path))


def test_an_arc_against_its_stated_direction_is_refused(dataset, beam, tmp_path):
    beam.ControlPointSequence[0].GantryRotationDirection = "CC"
    beam.ControlPointSequence.insert(1, item(GantryAngle=4, CumulativeMetersetWeight=25))
    beam.ControlPointSequence[2].GantryAngle = 8
    with pytest.raises(InputError, match="against its rotation direction"):
        read_plan(saved(dataset, tmp_path))


@pytest.mark.parametrize(("first", "last"), [(None, 30), (10, 30)])
def test_table_travel_is_refused_whether_relative_or_absolute(dataset, beam, tmp_path, first, last):
    start, end = beam.ControlPointSequence
    start.TableTopLongitudinalPosition, end.TableTopLongitudinalPosition = first, first or 0
    read_plan(saved(dataset, tmp_path))
    end.TableTopLongitudinalPosition = last
    with pytest.raises(InputError, match="changing TableTopLongitudinalPosition"):
        read_plan(saved(dataset, tmp_path))


def test_wedges_blocks_and_bolus_are_read(dataset, beam, tmp_path):
    beam.WedgeSequence = [item(WedgeNumber=1, WedgeType="MOTORIZED", WedgeOrientation=90)]
    for point, place in zip(beam.ControlPointSequence, ("IN", "OUT"), strict=True):
        point.WedgePositionSequence = [item(ReferencedWedgeNumber=1, WedgePosition=place)]
    beam.BlockSequence = [item(BlockType="APERTURE", BlockData=[0, 1, 9, 2, 5, 8])]
    beam.ReferencedBolusSequence = [item(ReferencedROINumber=7)]
    (read,) = read_plan(saved(dataset, tmp_path)).beams
    (wedge,), (block,) = read.wedges, read.blocks
    assert (wedge.angle_deg, wedge.orientation_deg, wedge.is_in.tolist()) == (60, 90, [True, False])
    assert (block.outline_mm.tolist(), block.is_aperture) == ([[0, 1], [9, 2], [5, 8]], True)
    assert read.bolus == {7}


@pytest.mark.parametrize(
    ("maker", "stated", "expected"),
    [
        ("ViewRay, Inc.", (-9, -2, 3, 8), [[-9, -2], [3, 8]]),
        ("ViewRay, Inc.", (4, 8, -9, -2), [[4, -9], [8, -2]]),
        ("ViewRay, Inc.", (8, 4, -9, -2), None),
        ("Another", (4, 8, -9, -2), None),
    ],
)
def test_leaves_never_cross(dataset, beam, tmp_path, maker, stated, expected):
    dataset.Manufacturer = maker
    beam.BeamLimitingDeviceSequence = [device("MLCX", [-9, 0, 9])]
    beam.ControlPointSequence[0].BeamLimitingDevicePositionSequence = positions(MLCX=stated)
    if expected:
        (leaves,) = read_plan(saved(dataset, tmp_path)).beams[0].collimators
        assert leaves.positions_mm[0].tolist() == expected
    else:
        with pytest.raises(InputError, match="leaves or jaws that cross"):
            read_plan(saved(dataset, tmp_path))


def test_the_interleaved_mridian_plan_opens_its_known_aperture(public_data):
    x, y = np.meshgrid(*[np.arange(-139.75, 140, 0.5)] * 2, sparse=True)
    units, areas_cm2, centres_mm = [], [], []
    for beam in read_plan(public_data("more-plans") / "mridian-5.4").beams:
        for point in np.flatnonzero(np.diff(beam.monitor_units)):
            is_open = True
            for layer in beam.collimators:
                banks = np.pad(layer.positions_mm[point], ((0, 0), (1, 1)))
                low, high = banks[:, np.digitize(y, layer.boundaries_mm)]
                is_open = is_open & (low < x) & (x < high)
            units.append(np.diff(beam.monitor_units)[point])
            areas_cm2.append(is_open.sum() / 400)
            centres_mm.append([(axis * is_open).sum() / is_open.sum() for axis in (x, y)])
    assert np.average(areas_cm2, weights=units) == pytest.approx(9.0, abs=0.1)
    assert np.linalg.norm(np.average(centres_mm, 0, units)) < 15
