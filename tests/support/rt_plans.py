"""Small RTPLANs and water phantoms."""

import numpy as np
from pydicom import uid

from synthct.core.grid import Grid
from synthct.core.plan import Beam, Collimator, Plan, Wedge
from synthct.core.volume import Volume
from synthct.dosimetry.calculation import DoseSettings, calculate_doses
from synthct.dosimetry.delivery import Delivery
from synthct.dosimetry.machines import load_machine
from synthct.io.dicom.header import item, new_object, save

FRAME = "2.25.77"


def positions(**devices):
    return [
        item(RTBeamLimitingDeviceType=kind, LeafJawPositions=list(values))
        for kind, values in devices.items()
    ]


def device(kind, boundaries=None):
    pairs = len(boundaries) - 1 if boundaries else 1
    found = item(RTBeamLimitingDeviceType=kind, NumberOfLeafJawPairs=pairs)
    if boundaries:
        found.LeafPositionBoundaries = boundaries
    return found


def plan_dataset(frame_uid=FRAME, isocentre_mm=(0, 0, 0), identity=None):
    """Two fractions of 100 MU: a static 6 MV field of 40 x 40 mm from the front."""
    first = item(
        NominalBeamEnergy=6,
        GantryAngle=0,
        BeamLimitingDeviceAngle=0,
        PatientSupportAngle=0,
        IsocenterPosition=list(isocentre_mm),
        CumulativeMetersetWeight=0,
        BeamLimitingDevicePositionSequence=positions(X=(-20, 20), ASYMY=(-20, 20)),
    )
    beam = item(
        BeamNumber=1,
        BeamName="Front",
        BeamType="DYNAMIC",
        RadiationType="PHOTON",
        SourceAxisDistance=1000,
        FinalCumulativeMetersetWeight=50,
        BeamLimitingDeviceSequence=[device("X"), device("ASYMY")],
        ControlPointSequence=[first, item(CumulativeMetersetWeight=50)],
    )
    dataset = new_object(uid.RTPlanStorage, "RTPLAN", identity, frame_uid=frame_uid)
    dataset.BeamSequence = [beam]
    dataset.PatientSetupSequence = [item(PatientSetupNumber=1, PatientPosition="HFS")]
    dataset.FractionGroupSequence = [
        item(
            NumberOfFractionsPlanned=2,
            ReferencedBeamSequence=[item(ReferencedBeamNumber=1, BeamMeterset=100)],
        )
    ]
    return dataset


def saved(dataset, folder):
    save(dataset, folder / "plan.dcm")
    return folder / "plan.dcm"


def jaws(axis, low, high, points=2):
    return Collimator(axis, np.tile([[low], [high]], (points, 1, 1)).astype(float))


def plan_of(*collimators, monitor_units=(0, 100), gantry=0, collimator=0, couch=0, **facts):
    """One beam in memory. Angles are one number, or one for each control point."""
    count = len(monitor_units)
    defaults = {
        "name": "Only",
        "energy_mv": 6.0,
        "fluence": "STANDARD",
        "source_distance_mm": 1000.0,
        "machine_name": "",
        "patient_position": "HFS",
        "isocentre_mm": np.zeros((count, 3)),
    }
    beam = Beam(
        monitor_units=np.array(monitor_units, float),
        gantry_deg=np.zeros(count) + gantry,
        collimator_deg=np.zeros(count) + collimator,
        couch_deg=np.zeros(count) + couch,
        collimators=collimators or (jaws("X", -20, 20, count), jaws("Y", -20, 20, count)),
        **defaults | facts,
    )
    return Plan((beam,), frame_uid=FRAME)


def water_box(frame_uid=FRAME, hu=0.0):
    """A cube of 104 mm in 8 mm of air, centred on the origin, in voxels of 4 mm."""
    grid = Grid.from_axes((30,) * 3, spacing_mm=(4,) * 3, origin_mm=(-58,) * 3, frame_uid=frame_uid)
    voxels = np.full(grid.shape, -1000, np.float32)
    voxels[2:-2, 2:-2, 2:-2] = hu
    return Volume(voxels, grid)


def ball(like, radius_mm=15, centre_mm=(0, 0, 0)):
    points = like.grid.points_mm(np.moveaxis(np.indices(like.grid.shape), 0, -1))
    return like.with_array(np.linalg.norm(points - centre_mm, axis=-1) <= radius_mm)


def wedge_tilt_deg(angle_deg, *, histories, orientation=0, collimator=0, **facts):
    """The isodoses' tilt at 10 cm depth, as a vector (x, z) towards where they lie deeper."""
    grid = Grid.from_axes((30, 20, 30), spacing_mm=(5, 10, 5), origin_mm=(-72.5, -95, -72.5))
    wedge = Wedge(angle_deg, orientation, np.ones(2, bool))
    field = jaws("X", -50, 50), jaws("Y", -50, 50)
    plan = plan_of(*field, collimator=collimator, wedges=(wedge,), **facts)
    settings = DoseSettings(noise_percent=0.05, max_histories=histories, smoothing_mm=0)
    delivery = Delivery(plan, load_machine("linac")[1], np.eye(4))
    (dose,), _ = calculate_doses(
        [Volume(np.ones(grid.shape, np.float32), grid)], delivery, settings
    )
    # IEC 60976 takes the two points a quarter of the field from the axis. Fit what lies between.
    middle = dose.crop((slice(10, 20), slice(6, 14), slice(10, 20)))
    points = middle.grid.points_mm(np.argwhere(middle.array > 0))
    terms = np.column_stack([points, np.ones(len(points))])
    x, y, z, _ = np.linalg.lstsq(terms, np.log(middle.array.ravel()))[0]
    return np.degrees(np.arctan2(np.hypot(x, z), -y)) * np.array([x, z]) / np.hypot(x, z)


def proton_dataset(mev=160, spots=((0, 0, 1),)):
    """One layer of scanned protons from the front. A spot is X and Y in mm, and a weight."""
    dataset = plan_dataset()
    first, last = dataset.BeamSequence[0].ControlPointSequence
    del dataset.BeamSequence, first.BeamLimitingDevicePositionSequence
    first.NominalBeamEnergy = mev
    first.ScanSpotPositionMap = [float(mm) for spot in spots for mm in spot[:2]]
    first.ScanSpotMetersetWeights = [float(spot[2]) for spot in spots]
    dataset.SOPClassUID = uid.RTIonPlanStorage
    dataset.IonBeamSequence = [
        item(
            BeamNumber=1,
            RadiationType="PROTON",
            ScanMode="MODULATED",
            VirtualSourceAxisDistances=[2000.0, 2500.0],
            IonControlPointSequence=[first, last],
        )
    ]
    return dataset
