"""A node's part in erasing a tenant. pipeline/erasure/ has the rest.

The batcher drops the tenant's entries from then on. It also sends a checkpoint that has the
delivery processes drop what they hold, and confirms the erasure when that checkpoint is back.
"""

from collections.abc import Sequence

from pipeline.broker.nodes.lease import Renewal
from pipeline.broker.script import Request
from pipeline.entry.parsing import Entry
from pipeline.erasure.announcements import Confirmed, ConfirmErasures, ListErasures, NewErasures
from pipeline.erasure.scope import ERASED, Erasure, Erasures
from pipeline.flow.work import Ack, DeliveryTag, Retry
from pipeline.stages.frames import ToCollector
from pipeline.stages.status import Status


class ErasureFilter:
    def __init__(self, status: Status) -> None:
        self._status = status
        self._erasures = Erasures()
        self._applied_ms = 0
        self._confirmed_ms = 0

    def requests_after(self, renewal: Renewal) -> list[Request]:
        requests = self._confirmation()
        if renewal.latest_erasure_ms > self._erasures.latest_ms:
            requests.append(ListErasures(after_ms=self._erasures.latest_ms))
        return requests

    def note_reply(self, reply: object) -> list[Erasure]:
        """Returns the erasures that the delivery processes must now apply."""
        if isinstance(reply, Confirmed):
            self._confirmed_ms = reply.at_ms
        elif isinstance(reply, NewErasures):
            self._erasures.add(reply.erasures)
            return reply.unconfirmed
        return []

    def note_applied(self, erasures: Sequence[Erasure]) -> list[Request]:
        self._applied_ms = erasures[-1].at_ms
        return self._confirmation()

    def keep_entries(self, entries: list[Entry], report: ToCollector) -> list[Entry]:
        """Returns the entries that no erasure covers. The others are acked unsaved."""
        if not self._erasures:
            return entries
        kept = []
        for entry in entries:
            if self._erasures.covers(entry.tenant_id, entry.message_id):
                report.acks.append(Ack(DeliveryTag(entry.message_id)))
                self._status.counts["entries_erased",] += 1
            else:
                kept.append(entry)
        return kept

    def keep_retries(self, retries: list[Retry], report: ToCollector) -> list[Retry]:
        """Returns the retries that no erasure covers. The others are dropped."""
        if not self._erasures:
            return retries
        kept = []
        for retry in retries:
            if self._erasures.covers_retry(retry):
                report.outcomes.append((ERASED, [retry.whole_ref()]))
            else:
                kept.append(retry)
        return kept

    def _confirmation(self) -> list[Request]:
        is_due = self._applied_ms > self._confirmed_ms
        return [ConfirmErasures(at_ms=self._applied_ms)] if is_due else []
