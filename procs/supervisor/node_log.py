"""Logs what the node's reports show: each change once, and a summary every minute."""

from msgspec.structs import asdict

from pipeline.entry.partition import MAIN
from pipeline.settings import advice
from pipeline.sinks.buffer.survey import survey_buffers
from pipeline.telemetry.diagnosis import diagnose
from pipeline.telemetry.model import NodeReport, Outage
from procs.runtime.logs import Logger
from procs.runtime.node import Node

_SUMMARY_INTERVAL = 60.0
_OUTAGE_REMINDER_INTERVAL = 30.0
_MIN_BOTTLENECK_SECONDS = 2.0  # A bottleneck is logged only if it lasts this long.
_SUMMARISED = ("entries_saved", "entries_acked", "entries_nacked", "dead_letters", "alerts",
               "sink_accepted", "sink_failed", "sink_deferred", "sink_dropped",
               "source_rejected")  # fmt: skip


class NodeLog:
    def __init__(self, log: Logger, now: float) -> None:
        self.log = log
        # For each dependency, this has when its outage began and when it was last logged.
        self._outages: dict[str, tuple[float, float]] = {}
        self._behind: set[str] = set()
        self._primaries: dict[int, object] = {}
        self._cause = "none"
        self._cause_since = now
        self._logged_at: dict[str, float] = {}
        self._summary_at = now + _SUMMARY_INTERVAL
        self._totals = dict.fromkeys(_SUMMARISED, 0)

    def note_settings(self, node: Node) -> None:
        for limit in advice.limits(node.settings, node.plan):
            if limit.lift_to:
                self.log.warning(
                    "limited", advice=str(limit), setting=limit.setting, lift_to=limit.lift_to
                )
        for warning in advice.warnings(node.settings, node.plan):
            self.log.warning("advice", advice=warning)
        for buffer in survey_buffers(node.state.buffers, node.settings.sinks):
            if problem := buffer.warning():
                self.log.warning(f"buffer_{buffer.state}", sink=buffer.sink, error=problem)

    def note_outages(self, outages: dict[str, Outage], now: float) -> None:
        for dependency, outage in outages.items():
            fields = {"dependency": dependency, **asdict(outage)}
            if dependency not in self._outages:
                self._outages[dependency] = (now, now)
                self.log.error("outage_began", **fields)
            began, logged = self._outages[dependency]
            if now - logged >= _OUTAGE_REMINDER_INTERVAL:
                self._outages[dependency] = (began, now)
                seconds = round(now - began)
                self.log.error("outage_goes_on", **fields, seconds=seconds)
        for dependency in self._outages.keys() - outages.keys():
            began, _ = self._outages.pop(dependency)
            self.log.info("outage_ended", dependency=dependency, seconds=round(now - began, 1))

    def note_report(self, report: NodeReport, now: float) -> None:
        for partition, depth in ({MAIN: report.depth} | report.partitions).items():
            if self._primaries.get(partition, "") not in ("", depth.primary):
                fields = {} if partition == MAIN else {"partition": partition}
                self.log.warning("redis_failed_over", primary=depth.primary, **fields)
            self._primaries[partition] = depth.primary
        for sink in report.sinks:
            if sink.behind and sink.name not in self._behind:
                self._behind.add(sink.name)
                self.log.warning("sink_behind", sink=sink.name, when_full=sink.when_full)
            elif sink.name in self._behind and not (sink.behind or sink.parked or sink.buffered):
                self._behind.remove(sink.name)
                self.log.info("sink_caught_up", sink=sink.name)
        self._note_bottleneck(report, now)
        if now >= self._summary_at:
            self._summarise(report, now)

    def note_end(self, report: NodeReport, now: float) -> None:
        """Logs a last summary, and the totals of drops and restarts, which end with the process."""
        self._summarise(report, now)
        dropped = {sink.name: sink.dropped for sink in report.sinks if sink.dropped}
        self.log.info("stopped", dropped=dropped, restarts=report.total("restarts"))

    def _summarise(self, report: NodeReport, now: float) -> None:
        totals = {name: report.total(name) for name in _SUMMARISED}
        self.log.info(
            "summary",
            **{name: totals[name] - self._totals[name] for name in _SUMMARISED},
            backlog=report.depth.backlog,
            pending=report.depth.pending,
            bottleneck=diagnose(report).cause,
        )
        self._totals = totals
        self._summary_at = now + _SUMMARY_INTERVAL

    def _note_bottleneck(self, report: NodeReport, now: float) -> None:
        found = diagnose(report)
        if found.cause != self._cause:
            self._cause = found.cause
            self._cause_since = now
        is_lasting = (
            found.cause != "none"
            and not report.outages
            and now - self._cause_since >= _MIN_BOTTLENECK_SECONDS
        )
        logged_at = self._logged_at.get(found.cause, -_SUMMARY_INTERVAL)
        if is_lasting and now >= logged_at + _SUMMARY_INTERVAL:
            self._logged_at[found.cause] = now
            self.log.warning(
                "bottleneck", cause=found.cause, advice=found.words, setting=found.setting
            )
