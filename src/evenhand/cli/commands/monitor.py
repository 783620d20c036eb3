"""The monitor of a file. Batches are aggregated to totals for each period, or for each day."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenhand.analyses.monitor.calendars import UNITS
from evenhand.analyses.monitor.cycles import RowOrder
from evenhand.analyses.monitor.periods import check_count, days_of, read_periods
from evenhand.analyses.monitor.result import Monitor
from evenhand.analyses.monitor.tracking import check_rules, watch
from evenhand.audits.wording.rules import NAME_PERSONS, REPEATED
from evenhand.cli.commands import roles
from evenhand.cli.commands.audit import FileAudit
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.cli.commands.subjects import OfScores, Subject
from evenhand.data.arrow import is_moment
from evenhand.data.files.reading import Batch, RowCount
from evenhand.utils.checks import check_choice
from evenhand.utils.warnings import warn


def monitor_file(
    declared: RuleFile, path: Path, subject: Subject, period: str, every: str | None
) -> tuple[Monitor, RowCount]:
    """Watch a model on the rows of a file, or columns of that file."""
    check_rules(declared.rules, has_labels=True)
    if every is not None:
        check_choice("--every", every, UNITS)
    if not period.strip():
        raise ValueError("--period must name a column of labels or dates.")
    if isinstance(subject, OfScores) and subject.top is not None:
        raise ValueError(
            f"With {subject.origin}, each new period would move the cutoff, and so change past "
            "decisions. Give the one that is in use as --cutoff X, or give the rules a top."
        )
    job = _FileMonitor(declared, path, subject, period, every)
    found = job.counting_persons(job.monitored)
    job.check_features()
    source = job.source()
    if job.has_copies():
        warn(caveat := f"{REPEATED} So false alarms may pass the stated level. {NAME_PERSONS}")
        source = f"{source} {caveat}".strip()
    return replace(found, source=source), job.file.count


class _FileMonitor(FileAudit):
    def __init__(
        self, declared: RuleFile, path: Path, subject: Subject, period: str, every: str | None
    ) -> None:
        super().__init__(declared, path, subject, period)
        self._every, self._argument = every, f"--period {period!r}"
        self._labels: set[object] = set()
        self._overlap = None
        check_rules(self._rules, has_labels=bool(self._label))

    def monitored(self) -> Monitor:
        self._order = RowOrder()
        merged, rows = self._totals(binner := self._binner())
        key = merged.key(len(binner.columns) + self.by_person)
        periods = read_periods(key, self._every, self._argument, self._order)
        return watch(self._rules, rows, periods, self._confidence)

    def _more_keys(self, batch: Batch) -> list[pa.Array]:
        """Each row's label or, with `every`, its day, so that times of day keep no rows apart."""
        cells = batch.table[self._period].combine_chunks()
        dated = is_moment(cells.type)
        empty = np.asarray(cells.is_null()) if dated else ~roles.filled(batch, self._period)
        roles.check_filled(batch, self._period, empty)
        plain = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        if self._every:
            coded = plain.dictionary_encode()
            return [pa.array(days_of(coded.dictionary, self._argument)).take(coded.indices)]
        self._labels.update(pc.unique(plain).to_pylist())
        check_count(len(self._labels), self._argument)
        self._order.add(plain, [batch.table[n].combine_chunks() for n in self._declared.grouped])
        return [plain]
