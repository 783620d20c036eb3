"""The exit code of each result. A rule that is broken comes before one that is not shown to hold."""

from evenhand.analyses.compare.result import Comparison
from evenhand.analyses.monitor.result import Monitor
from evenhand.analyses.subgroups.result import Scan
from evenhand.audits.result import Audit
from evenhand.cli.terminal import MET, NOT_MET, NOT_SHOWN
from evenhand.fitting.result import Result


def of_audit(audit: Audit, confirmed: bool = False) -> int:
    """With `confirmed`, rules that are met must also be confirmed for new rows."""
    unmet = [one for one in audit.evidence if not one.status.met]
    if any(one.judged for one in unmet):
        return NOT_MET
    return NOT_SHOWN if unmet or (confirmed and audit.verdict != "confirmed") else MET


def of_fit(result: Result, certify: bool) -> int:
    """`certify` says that a certificate was asked for."""
    if result.certificate is not None and result.certificate.verdict == "violated":
        return NOT_MET
    return of_audit(result.audit) or NOT_SHOWN * (certify and not result.certified)


def of_monitor(monitor: Monitor) -> int:
    return NOT_MET if monitor.first_alarm is not None else NOT_SHOWN * bool(monitor.unjudged)


def of_scan(scan: Scan, skipped: bool) -> int:
    """`skipped` says that some rule about groups could not be scanned."""
    return NOT_MET if scan.grouping else NOT_SHOWN * skipped


def of_comparison(comparison: Comparison) -> int:
    return MET if any(one.met for one in comparison.standings) else NOT_MET
