"""The exit code of each result. A rule that is broken comes before one that is not shown to hold."""

from collections.abc import Sequence

from evenhand.cli.terminal import MET, NOT_MET, NOT_SHOWN
from evenhand.evidence.alternatives import ComparisonRecord
from evenhand.evidence.history import MonitorRecord
from evenhand.evidence.records import AuditRecord, FitRecord
from evenhand.evidence.rule import Evidence


def of_audit(audit: AuditRecord, confirmed: bool = False) -> int:
    """With `confirmed`, rules that are met must also be confirmed for new rows."""
    return _of_rules(audit.evidence) or NOT_SHOWN * (confirmed and audit.verdict != "confirmed")


def of_fit(result: FitRecord[AuditRecord], certify: bool) -> int:
    """`certify` says that a certificate was asked for."""
    if result.certificate is not None and result.certificate.verdict == "violated":
        return NOT_MET
    return of_audit(result.audit) or NOT_SHOWN * (certify and not result.certified)


def of_monitor(monitor: MonitorRecord) -> int:
    return NOT_MET if monitor.first_alarm is not None else NOT_SHOWN * bool(monitor.unjudged)


def of_comparison(comparison: ComparisonRecord) -> int:
    """That of the model which fares best."""
    codes = {_of_rules(one.worst) for one in comparison.standings}
    return MET if MET in codes else max(codes)


def _of_rules(evidence: Sequence[Evidence]) -> int:
    unmet = [one for one in evidence if not one.status.met]
    return NOT_MET if any(one.judged for one in unmet) else NOT_SHOWN * bool(unmet)
