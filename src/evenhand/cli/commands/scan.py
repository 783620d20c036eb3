"""The scan of a file under the metrics and bounds of a rule file, and the rules that it suggests."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from evenhand.analyses.subgroups.result import Scan
from evenhand.analyses.subgroups.scan import ANY_GROUP, scan_predictions
from evenhand.analyses.subgroups.search import Outcome
from evenhand.audits.predictions import Predictions
from evenhand.audits.wording.rules import NAME_PERSONS, REPEATED
from evenhand.cli.commands.audit import FileAudit
from evenhand.cli.commands.claims import leaks_among
from evenhand.cli.commands.init import as_toml
from evenhand.cli.commands.predict import features_of
from evenhand.cli.commands.protected import attributes_among
from evenhand.cli.commands.rule_file import RuleFile
from evenhand.cli.commands.subjects import Subject
from evenhand.data.arrow import is_text
from evenhand.data.columns import arrow_of
from evenhand.data.files.reading import Batch, RowCount
from evenhand.data.files.source import header_key
from evenhand.data.likeness import copies_among
from evenhand.data.sensitive import Sensitive
from evenhand.data.tables import DataTable
from evenhand.rules.declarations import Bound, Rule
from evenhand.rules.groupings.axes import Merged, categories_of
from evenhand.rules.rates.metrics import BUILT_IN, Metric, by_outcome
from evenhand.rules.rule_sets import check_task
from evenhand.utils.checks import listing

MIN_SIZE = 30
TRAINED_ON = "The model was fitted on these rows, which flatter it. Scan new rows."


def scan_file(
    declared: RuleFile, path: Path, subject: Subject, columns: str | None, depth: int
) -> tuple[Scan, str, RowCount]:
    """Search the `columns`, or else all that have no role, under each rule that can be scanned.

    Also returns the rules to paste.
    """
    check_task(declared.rules, Metric.task, "Rankings cannot be scanned.")
    notes = [f"Not scanned: '{rule}' {why}." for rule in declared.rules if (why := obstacle(rule))]
    rules = list(dict.fromkeys(_for_any_group(r) for r in declared.rules if not obstacle(r)))
    if not rules:
        raise ValueError(" ".join(["No rule can be scanned.", *notes]))
    job = _FileScan(declared, path, subject, columns)
    rows, table = job.counting_persons(job.read)
    if job.has_copies():
        raise ValueError(f"{REPEATED} A scan would find groups that are not there. {NAME_PERSONS}")
    found = scan_predictions(
        rules, rows, table, depth, MIN_SIZE, declared.settings.confidence or 0.95
    )
    notes += [TRAINED_ON] * job.was_trained_on()
    notes += [f"Passed over as giving the label away: {listing(job.leaks)}."] * bool(job.leaks)
    found = replace(found, source=job.source(), notes=[*found.notes, *notes])
    return found, _rules_to_paste(declared, found, job.features), job.file.count


def obstacle(rule: Rule) -> str:
    """Why a rule gives no bound to search under, if it gives none."""
    if rule.by is None:
        return "is about all rows together"
    if rule.given is not None:
        return "holds within strata"
    return "holds over a range of cutoffs" * isinstance(rule.top, tuple)


def _for_any_group(rule: Rule) -> Rule:
    return rule.amended(by=ANY_GROUP, **({} if isinstance(rule, Bound) else {"against": "overall"}))


def _predicted(names: Sequence[str]) -> list[str]:
    """The columns that `predict` adds. A score without a decision beside it may be a feature."""
    added = r"decision|score(_.+)?|reason_\d+" if "decision" in names else "prediction"
    return [name for name in names if re.fullmatch(added, name)]


class _FileScan(FileAudit):
    def __init__(
        self, declared: RuleFile, path: Path, subject: Subject, columns: str | None
    ) -> None:
        super().__init__(declared, path, subject)
        settings = declared.settings
        roles = {
            settings.label,
            *declared.weighting,
            settings.person,
            subject.decision,
            subject.score,
            *_predicted(self.file.names),
        }
        self._searched = [n for n in self.file.names if n and n not in (*roles, *self.file.index)]
        self._dropped = set(map(header_key, settings.drop if columns is None else ()))
        if columns is not None:
            spelled = {header_key(name): name for name in self.file.names}
            asked = filter(None, map(str.strip, columns.split(",")))
            self._searched = [
                n if n in self.file.names else spelled.get(header_key(n), n) for n in asked
            ]
        if not self._searched:
            raise ValueError(f"{path} has no column to search. Name some, as in --columns sex,age.")
        self._used = list(dict.fromkeys([*self._used, *self._searched]))
        self.file = self._reopened()

    def read(self) -> tuple[Predictions, DataTable]:
        batch = self.file.whole(self._used, self._as_is)
        columns = {name: batch.table[name] for name in self._searched if name != self._unnamed}
        codes = (name for name in self._as_is if name in columns and is_text(columns[name].type))
        columns |= {name: columns[name].combine_chunks().dictionary_encode() for name in codes}
        merge, raw = self._declared.settings.merge, Sensitive([DataTable(batch.table, "")], [])
        for name in merge.keys() & columns.keys():
            columns[name] = arrow_of(
                replace(categories_of(Merged(name, merge[name]), raw), declared=True)
            )
        self._sort(batch, [n for n in columns if not pa.types.is_nested(columns[n].type)])
        searched = {name: cells for name, cells in columns.items() if name not in self.leaks}
        return self._predictions(batch), DataTable(pa.table(searched), str(self.file.path))

    def _sort(self, batch: Batch, names: Sequence[str]) -> None:
        """Find the `features` that a new rule should leave to the learner, and the `leaks`.

        A dropped column that follows from the label, as a claim's cost does, would only show that
        those with one outcome differ from those with another.
        """
        groups = {name: batch.column(name) for name in self._declared.grouped}
        read = {name: batch.column(name) for name in names if name not in groups}
        protected = {*attributes_among(read), *copies_among(read, groups)}
        others = {name: column for name, column in read.items() if name not in protected}
        self.features = features_of(self._model) if self._model else list(others)
        dropped = {n: one for n, one in others.items() if header_key(n) in self._dropped}
        self.leaks = leaks_among(dropped, batch.column(self._label)) if self._label else []


def _rules_to_paste(declared: RuleFile, found: Scan, features: Sequence[str]) -> str:
    """A section of a rule file for each rule with findings."""
    sections = [_section(one) for one in found.outcomes if one.found]
    keep = declared.settings.keep
    exposed = set(features) - {*declared.withheld, *keep}
    if lost := [name for name in found.grouping.column_names if name in exposed]:
        remark = "# A rule's columns are no features. To keep them as features, put at the top:"
        sections.insert(0, f"{remark}\n# keep = {as_toml([*keep, *lost])}")
    return "\n\n".join(sections)


def _section(outcome: Outcome) -> str:
    rule = outcome.rule
    metric: Any = rule.metric.name
    if BUILT_IN.get(metric) != rule.metric:
        parts = {
            part: by_outcome(getattr(rule.metric, part)) for part in ("numerator", "denominator")
        }
        metric = {"name": metric, **parts}
    keys = ("gap", "ratio", "against", "side", "at_least", "at_most", "top", "classes")
    given = {
        key: value for key in keys if (value := getattr(rule, key, None)) not in (None, "both")
    }
    groups = {one.name: one.conditions for one in outcome.found}
    lines = [
        "[[rule]]",
        *_pairs({"metric": metric} | given),
        "[rule.by.subgroups]",
        *_pairs(groups),
    ]
    return "\n".join(lines)


def _pairs(table: dict[str, Any]) -> Sequence[str]:
    """Each key with its value, in TOML."""
    keys = (key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else as_toml(key) for key in table)
    values = (
        f"{{ {', '.join(_pairs(one))} }}" if isinstance(one, dict) else as_toml(one)
        for one in table.values()
    )
    return [f"{key} = {value}" for key, value in zip(keys, values, strict=True)]
