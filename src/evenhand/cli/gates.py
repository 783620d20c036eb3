"""The exit code of each result. A rule that is broken comes before one that is not shown to hold."""

from evenhand.analyses.compare.record import ComparisonRecord
from evenhand.analyses.monitor.record import MonitorRecord
from evenhand.audits.records import AuditRecord, FitRecord
from evenhand.cli.terminal import MET, NOT_MET, NOT_SHOWN


def of_audit(audit: AuditRecord, confirmed: bool = False) -> int:
    """With `confirmed`, rules that are met must also be confirmed for new rows."""
    unmet = [one for one in audit.evidence if not one.status.met]
    if any(one.judged for one in unmet):
        return NOT_MET
    return NOT_SHOWN if unmet or (confirmed and audit.verdict != "confirmed") else MET


def of_fit(result: FitRecord[AuditRecord], certify: bool) -> int:
    """`certify` says that a certificate was asked for."""
    if result.certificate is not None and result.certificate.verdict == "violated":
        return NOT_MET
    return of_audit(result.audit) or NOT_SHOWN * (certify and not result.certified)


def of_monitor(monitor: MonitorRecord) -> int:
    return NOT_MET if monitor.first_alarm is not None else NOT_SHOWN * bool(monitor.unjudged)


def of_comparison(comparison: ComparisonRecord) -> int:
    return MET if any(one.met for one in comparison.standings) else NOT_MET
