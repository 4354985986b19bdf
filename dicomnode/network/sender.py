"""Empties one destination's part of the outbox by C-STORE."""

import logging

from pydicom.uid import UID, ExplicitVRLittleEndian, ImplicitVRLittleEndian
from pynetdicom import build_context, evt
from pynetdicom.association import Association
from pynetdicom.status import STORAGE_SERVICE_CLASS_STATUS, code_to_category

from dicomnode.home import Home
from dicomnode.network.connections import Connections, application_entity
from storage import outbox
from storage.database import Row

logger = logging.getLogger(__name__)


class Sender:
    def __init__(self, home: Home, name: str) -> None:
        self._home = home
        self._name = name
        self._destination = home.settings.destinations[name]
        self._entity = application_entity(home.settings)
        self._connections = Connections()

    def send_due(self) -> None:
        with self._home.database.read() as connection:
            due = outbox.due(connection, self._name)
        if not due or self._connections.closed:
            return
        try:
            association = self._associate({delivery.sop_class_uid for delivery in due})
        except OSError as error:
            self._record(due, f"The host can't be reached: {error}", sent=False)
            return
        if not association.is_established:
            self._record(due, _why_not_established(association), sent=False)
            return
        try:
            for delivery in due:
                if association.is_established and self._still_due(delivery):
                    outcome, sent = self._store(association, delivery)
                    self._record([delivery], outcome, sent=sent)
        finally:
            association.release()

    def close(self) -> None:
        self._connections.close()

    def _associate(self, sop_class_uids: set[str]) -> Association:
        syntaxes = [ExplicitVRLittleEndian, ImplicitVRLittleEndian]
        return self._entity.associate(
            self._destination.host,
            self._destination.port,
            [build_context(sop_class, list(syntaxes)) for sop_class in sorted(sop_class_uids)],
            self._destination.ae_title,
            evt_handlers=[(evt.EVT_CONN_OPEN, self._connections.on_open)],
        )

    def _still_due(self, delivery: Row) -> bool:
        """A result may be superseded or excluded while those before it are being sent."""
        with self._home.database.read() as connection:
            return bool(outbox.due(connection, self._name, delivery.id))

    def _store(self, association: Association, delivery: Row) -> tuple[str, bool]:
        accepted = {context.abstract_syntax for context in association.accepted_contexts}
        if delivery.sop_class_uid not in accepted:
            return f"It does not take {UID(delivery.sop_class_uid).name}", False
        try:
            answer = association.send_c_store(self._home.archive.path(delivery.sha256))
        except Exception as error:  # One damaged file must not keep back the others.
            return f"It could not be sent: {error}", False
        if "Status" not in answer:
            association.abort()
            return "It gave no status", False
        category = code_to_category(answer.Status)
        meaning = STORAGE_SERVICE_CLASS_STATUS.get(answer.Status, ("", ""))[1]
        outcome = f"0x{answer.Status:04X} {category} {meaning}".strip()
        # PS3.4 B.2.3: after a warning of the 0xB000 kind, the object has been stored.
        return outcome, answer.Status == 0 or answer.Status >> 12 == 0xB

    def _record(self, deliveries: list[Row], outcome: str, *, sent: bool) -> None:
        with self._home.database.write() as connection:
            for delivery in deliveries:
                outbox.record_attempt(connection, delivery, outcome, sent=sent)
        first, more = deliveries[0], len(deliveries) - 1
        logger.log(
            logging.INFO if sent else logging.WARNING,
            "Series %d: %s of result %d%s %s %s. %s",
            first.series_id,
            first.kind,
            first.result_id,
            f", and {more} more," if more else "",
            "sent to" if sent else "will be tried again for",
            self._destination,
            outcome,
        )


def _why_not_established(association: Association) -> str:
    if association.is_rejected:
        return "It rejected the association: check the AE titles that it knows"
    if association.rejected_contexts:
        refused = [UID(str(one.abstract_syntax)).name for one in association.rejected_contexts]
        return f"It does not take {' or '.join(refused)}"
    return "It does not answer"
