"""Deliver the outbox to one destination."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from pydicom import uid
from pynetdicom import evt
from pynetdicom.association import Association
from pynetdicom.status import code_to_category

from synthct.node.config import Destination, NodeSettings
from synthct.node.jobs import Delivery, back_off, find_deliveries, log, set_state, state_of
from synthct.node.network import application_entity, tls_context, tune_socket
from synthct.node.store import Store

_SYNTAXES = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)
# Our UIDs are new, so an archive that reports a duplicate got it from an earlier attempt.
_DUPLICATE = 0x0111


class DeliveryError(Exception):
    """A destination did not accept a delivery."""


class UnsupportedClassError(DeliveryError):
    """A destination does not support the SOP class."""


@contextlib.contextmanager
def associate(
    settings: NodeSettings, destination: Destination, sop_class: uid.UID
) -> Iterator[Association]:
    """Yield an association for one kind of object. It is released only if all went well."""
    entity = application_entity(settings.ae_title)
    syntaxes = _SYNTAXES[1:] if settings.equipment.implicit_vr else _SYNTAXES
    entity.add_requested_context(sop_class, list(syntaxes))
    tls = settings.tls if destination.tls else None
    where = f"{destination.ae_title} at {destination.host}:{destination.port}"
    try:
        association = entity.associate(
            destination.host,
            destination.port,
            ae_title=destination.ae_title,
            tls_args=(tls_context(tls, server=False), destination.host) if tls else None,
            evt_handlers=[(evt.EVT_CONN_OPEN, tune_socket)],
        )
    except (OSError, UnicodeError) as error:
        raise DeliveryError(f"{where} cannot be reached: {error}. Check the host.") from error
    if association.is_rejected:
        raise DeliveryError(
            f"{where} rejected {settings.ae_title}. Check both AE titles, and its list of callers."
        )
    if not association.is_established:
        if association.rejected_contexts:
            raise UnsupportedClassError(f"{where} does not offer {sop_class.name}.")
        raise DeliveryError(
            f"{where} does not answer. Check that it runs, and its port"
            f"{' and both certificates' if tls else ''}."
        )
    try:
        yield association
    except BaseException:
        association.abort()
        raise
    association.release()


@dataclass(frozen=True)
class Sender:
    """Sends to one destination, so that a destination that is down delays no other."""

    store: Store
    settings: NodeSettings
    destination: Destination

    def send_next(self) -> bool:
        """Try the delivery that is due first, and say whether there was one."""
        with self.store.transaction():  # This applies deferred changes, so nothing is sent twice.
            due = find_deliveries(
                self.store,
                # A summary follows its sCT, and so shows that the series is whole.
                "destination = ? AND due <= ? AND NOT EXISTS (SELECT 1 FROM outbox AS earlier"
                " WHERE earlier.job = outbox.job AND earlier.destination = outbox.destination"
                " AND earlier.id < outbox.id) ORDER BY due, id LIMIT 1",
                *(self.destination.name, time.time()),
            )
        for delivery in due:
            try:
                self._send(delivery)
            except Exception as error:  # No failure may stop the other deliveries.
                self._retry_later(delivery, error)
            else:
                self.store.eventually(partial(self._mark_delivered, delivery))
        return bool(due)

    def _send(self, delivery: Delivery) -> None:
        paths = self.store.result_paths(delivery.job, delivery.content)
        if len(paths) != delivery.images:
            raise DeliveryError(
                f"Its {delivery.content} folder has {len(paths)} files, not {delivery.images}. "
                "Discard the job, and send its series again."
            )
        is_ct = delivery.content == "sct"
        sop_class = uid.CTImageStorage if is_ct else uid.SecondaryCaptureImageStorage
        try:
            with associate(self.settings, self.destination, sop_class) as association:
                for path in paths:
                    if not find_deliveries(self.store, "id = ?", delivery.id):
                        raise DeliveryError("It was withdrawn meanwhile.")
                    status = association.send_c_store(path).get("Status")
                    if status is None:
                        raise DeliveryError("The connection broke off.")
                    is_stored = code_to_category(status) in ("Success", "Warning")
                    if not is_stored and status != _DUPLICATE:
                        raise DeliveryError(f"An image was refused with status {status:04X}.")
        except UnsupportedClassError:
            if is_ct:
                raise
            log.warning("Job %d: %s takes no pictures", delivery.job, delivery.destination)

    def _retry_later(self, delivery: Delivery, error: Exception) -> None:
        attempts = delivery.attempts + 1
        due = back_off(self.settings.retry_seconds, attempts)
        self.store.update("outbox", delivery.id, due=due, attempts=attempts, error=str(error))
        cause = error if isinstance(error, DeliveryError) else type(error).__name__
        log.warning("Job %d: not delivered to %s: %s", delivery.job, delivery.destination, cause)

    def _mark_delivered(self, delivery: Delivery) -> None:
        self.store.sql("DELETE FROM outbox WHERE id = ?", delivery.id)
        left = find_deliveries(self.store, "job = ?", delivery.job)
        if not left and state_of(self.store, delivery.job) == "sending":
            set_state(self.store, delivery.job, "sent")
