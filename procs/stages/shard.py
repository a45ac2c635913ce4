"""A shard: judges its destinations' entries in order, builds their events, and ships them."""

import time
from collections import defaultdict
from collections.abc import Iterable
from math import ceil
from typing import Any

from pipeline.alerts.verdict import Verdict
from pipeline.broker.judge import Judge
from pipeline.entry.parsing import Entry, entry_key, parse
from pipeline.errors import InvalidEntryError
from pipeline.events.envelope import event_id
from pipeline.events.routing import Router, whole_label
from pipeline.flow import NEVER
from pipeline.flow.work import Batch, Consignment, Fate, Parcel, Report, Result, Retry, Shipment
from pipeline.telemetry.model import Beat
from procs.runtime.child import Child
from procs.runtime.wiring import Outlet, Wiring

_NOT_HERE = Result(Fate.DEFERRED, "unknown_sink")


def main(child: Child) -> None:
    with Wiring(child.node) as wiring:
        child.run(Shard(child, wiring))


class Shard:
    def __init__(self, child: Child, wiring: Wiring) -> None:
        self._child, self._plan = child, child.node.plan
        self._batches = wiring.inlet("shard", Batch, child.index)
        self._deliveries: list[Outlet[Shipment]] = [
            wiring.outlet("delivery", n) for n in range(self._plan.delivery)
        ]
        self._collector: Outlet[Report] = wiring.outlet("collector")
        self._judge = Judge(child.node.broker(), child.node.settings.alerts)
        self._router = Router(child.node.settings.sinks, child.node.settings.deployment_id)
        self._turns = dict.fromkeys(self._plan.sinks, child.index)

    def sources(self) -> Iterable[Any]:
        return [self._batches.socket]

    def describe(self, beat: Beat) -> None:
        """A shard holds nothing between batches."""

    def step(self, now: float) -> float | None:
        for batch in self._batches.frames(most=1):
            self._handle(batch)
        return None if self._child.stopping else NEVER

    def _handle(self, batch: Batch) -> None:
        report = Report()
        sinks: defaultdict[str, Consignment] = defaultdict(Consignment)
        for parcel in self._first_pass(batch.entries, report):
            sinks[parcel.label.sink].fresh.append(parcel)
        for retry in batch.retries:
            consignment = sinks[retry.sink]
            (consignment.probes if retry.probe else consignment.retries).extend(
                self._rebuild(retry, report)
            )

        shipments = [Shipment(signals=batch.signals) for _ in self._deliveries]
        for sink, consignment in sinks.items():
            if sink in self._plan.sinks:
                self._spread(sink, consignment, shipments)
            else:  # A replay owes it to a sink that another node may have.
                report.outcomes.append((_NOT_HERE, [parcel.label for parcel in consignment.fresh]))
        for delivery, shipment in zip(self._deliveries, shipments, strict=True):
            if shipment.sinks or shipment.signals:
                delivery.send(shipment)
        if report != Report():
            self._collector.send(report)

    def _first_pass(self, entries: list[Entry], report: Report) -> list[Parcel]:
        if not entries:
            return []
        keys = [entry_key(entry.tenant_id, entry.attempt_id) for entry in entries]
        began = time.monotonic()
        findings = self._child.with_redis(lambda: self._judge.judge(entries, keys))
        self._child.counts["shard_redis_seconds",] += time.monotonic() - began
        self._child.counts["entries_judged",] += len(entries)

        parcels = []
        for index, (entry, key) in enumerate(zip(entries, keys, strict=True)):
            finding = findings.get(index)
            if isinstance(finding, str):
                if finding == "copy":
                    report.finished.append((entry.message_id, ""))
                else:
                    report.released.append(entry.message_id)
                continue
            if finding and not finding.sinks:
                self._log_alerts(entry, key, finding.verdict)
            if own := self._router.first_pass(entry, key, finding):
                parcels += own
            else:
                report.finished.append((entry.message_id, key))
        return parcels

    def _rebuild(self, retry: Retry, report: Report) -> list[Parcel]:
        if retry.record.event:
            size = len(retry.body) + 1
            return [Parcel(whole_label(retry), retry.record.event, retry.body, size, size)]
        try:
            return self._router.retry(retry, parse(retry.body))
        except InvalidEntryError as error:
            report.outcomes.append((Result(Fate.UNDELIVERABLE, str(error)), [whole_label(retry)]))
            return []

    def _spread(self, sink: str, whole: Consignment, shipments: list[Shipment]) -> None:
        """Gives each of the sink's processes an equal part, starting with a new one each time."""
        processes = self._plan.sinks[sink].processes
        turn = self._turns[sink] = self._turns[sink] + 1
        for n in range(len(processes)):
            part = Consignment(
                *(
                    _part(parcels, n, len(processes))
                    for parcels in (whole.fresh, whole.retries, whole.probes)
                )
            )
            if part.fresh or part.retries or part.probes:
                shipments[processes[(turn + n) % len(processes)]].sinks[sink] = part

    def _log_alerts(self, entry: Entry, key: str, verdict: Verdict) -> None:
        for alert in verdict:
            topic, id_ = alert.kind.topic, event_id(key, alert.kind.bit)
            self._child.counts["alerts", topic] += 1
            self._child.log.warning("alert", topic=topic, id=id_, **entry.ids(), **alert.details)


def _part(parcels: list[Parcel], number: int, parts: int) -> list[Parcel]:
    size = ceil(len(parcels) / parts)
    return parcels[number * size : (number + 1) * size]
