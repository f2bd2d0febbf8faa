"""`synthct serve --check`: test a configuration without starting the node or storing anything."""

import contextlib
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import filelock
from pydicom import uid

from synthct.core.errors import InputError, SynthctError
from synthct.core.verdict import Check, Verdict, overall
from synthct.node.config import Config, Destination, NodeSettings, Tls, node_settings
from synthct.node.models import load_ensembles
from synthct.node.network import require_free_ports, tls_context
from synthct.node.sender import DeliveryError, UnsupportedClassError, associate
from synthct.node.store import LOCK_NAME, QUEUE_NAME, Store, require_node_folder

_VERIFICATION = uid.UID("1.2.840.10008.1.1")


@dataclass(frozen=True)
class Checkup:
    """The result of testing a node's configuration."""

    verdict: Verdict
    checks: Sequence[Check]


def check(config: Config) -> Checkup:
    """Test the folder, the ports, the models, the certificates and each destination.

    Example:
        >>> [each.name for each in synthct.node.check("node.toml").checks][:3]
        ['folder', 'ports', 'rules']
    """
    settings = node_settings(config)
    trials: dict[str, Callable[[], str]] = {
        "folder": partial(_folder, settings),
        "ports": partial(_ports, settings),
        "rules": partial(_rules, settings),
        **({"tls": partial(_certificates, settings.tls)} if settings.tls else {}),
        **{f"to {d.name}": partial(_destination, settings, d) for d in settings.destinations},
    }
    checks = []
    for name, trial in trials.items():
        try:
            checks.append(Check(name, "pass", trial()))
        except (SynthctError, DeliveryError, OSError) as error:
            checks.append(Check(name, "fail", str(error)))
    return Checkup(overall(checks), checks)


def _folder(settings: NodeSettings) -> str:
    folder = settings.folder.absolute()
    require_node_folder(folder)
    if (folder / QUEUE_NAME).exists():
        Store(folder).close()
    existing = next(place for place in (folder, *folder.parents) if place.exists())
    free_gb = shutil.disk_usage(existing).free / 1e9
    if free_gb < settings.least_free_gb:
        raise InputError(f"{folder} has {free_gb:.1f} GB free, less than least_free_gb. Make room.")
    return f"{folder} has {free_gb:.1f} GB free."


def _ports(settings: NodeSettings) -> str:
    lock = settings.folder / LOCK_NAME
    try:
        if lock.exists():
            with filelock.FileLock(lock, timeout=0):
                pass
    except filelock.Timeout:
        return "This node is running."
    require_free_ports(settings)
    return f"Ports {settings.port} and {settings.status_port} are free."


def _rules(settings: NodeSettings) -> str:
    load_ensembles(settings)
    return "Every model loads, and is for its rule's modality."


def _certificates(tls: Tls) -> str:
    tls_context(tls, server=True)
    return "The certificates load, and the key fits."


def _destination(settings: NodeSettings, destination: Destination) -> str:
    with associate(settings, destination, uid.CTImageStorage):
        found = ["It takes CT images."]
    with (
        contextlib.suppress(UnsupportedClassError),
        associate(settings, destination, _VERIFICATION) as association,
    ):
        if association.send_c_echo().get("Status") != 0:
            raise DeliveryError(f"{destination.ae_title} failed an echo. Check its log.")
        found.append("It answers an echo.")
    if destination.pictures:
        try:
            with associate(settings, destination, uid.SecondaryCaptureImageStorage):
                found.append("It takes pictures.")
        except UnsupportedClassError:
            found.append("It takes no pictures, so it will get no summaries or notices.")
    return " ".join(found)
