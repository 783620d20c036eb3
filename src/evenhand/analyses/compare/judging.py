"""From the models' outputs to their standings against the champion."""

import numpy as np

from evenhand.analyses.compare import paired
from evenhand.analyses.compare.fairer import BLOCKS, Rated, blocks_of, comparisons, is_shown_fairer
from evenhand.analyses.compare.record import Doubt, Fairer, Standing, count_swaps, deciding_rules
from evenhand.analyses.compare.result import Comparison
from evenhand.analyses.compare.rows import ComparedRows, share_of
from evenhand.analyses.compare.wording import doubt_sentence
from evenhand.audits.evidence import Evidence
from evenhand.audits.predictions import Predictions
from evenhand.audits.quality import groupings_in
from evenhand.audits.wording.quality import BACKWARDS
from evenhand.utils.warnings import warn

ByRule = list[list[Rated]]
"""One model under each part of each declared rule."""


def judge(
    rows: ComparedRows,
    tolerance: float | None,
    confidence: float,
    selects: str | None,
    repeated: bool,
) -> Comparison:
    """Compare every model with the first. `repeated` says that the rows are not independent."""
    [champion], *challengers = rows.aligned()
    (name, as_given), *others = rows.models.items()
    of_rows = champion.row_weights
    blocks = blocks_of(of_rows)
    # Any score has a higher AUC than its own decisions, so it would beat a champion that has only those.
    of_decisions = champion.binary and _only_decides(champion)

    def rated(model: Predictions) -> ByRule:
        bound = iter(rows.constraints.rules)
        return [
            [Rated(next(bound), view, blocks, confidence) for _, view in model.by_rule([rule])]
            for rule in rows.rules
        ]

    def measured(model: Predictions) -> paired.Measured:
        if of_decisions and model.decisions is not None:
            return paired.auc_of_decisions(rows.labels, model.decisions, of_rows.weights)
        return rows.measured(model)

    old, before, groupings = rated(champion), measured(champion), groupings_in(rows.constraints)
    first = _worst(old), before.value, 0.0, 0.0, 0.0, Fairer.NO
    shares = share_of(champion), share_of(as_given)
    standings, swapped = [Standing(name, *first, *shares, champion.seen)], []
    for (name, as_given), (model, *tie_ends) in zip(others, challengers, strict=True):
        new, after = rated(model), measured(model)
        change = paired.change(before, after, of_rows, confidence)
        fairer = _fairer(old, new)
        if fairer == Fairer.SHOWN and any(_fairer(old, rated(m)) != fairer for m in tie_ends):
            fairer = Fairer.UNSHOWN
        figures = after.value, *change, fairer, share_of(model), share_of(as_given)
        standings.append(Standing(name, _worst(new), *figures, model.seen, bool(tie_ends)))
        pairs = zip(rows.outcomes(champion), rows.outcomes(model), strict=True)
        for (label, had, positive), (_, has, _) in pairs:
            swapped += count_swaps(name, label, had, has, positive, of_rows.weights, groupings)

    doubts = {
        Doubt.SEEN: any(model.seen for model in rows.models.values()),
        Doubt.REPEATED: repeated,
        Doubt.BACKWARDS: champion.binary and before.value < BACKWARDS,
    }
    found = Comparison(
        rows.rules,
        standings,
        rows.measure,
        tolerance,
        confidence,
        int(of_rows.row_counts.sum()),
        of_rows.persons,
        rows.top,
        selects,
        of_decisions,
        next(filter(doubts.get, doubts), None),
        swapped,
    )
    if found.doubt:
        warn(doubt_sentence(found))
    return found


def _only_decides(model: Predictions) -> bool:
    scores = model.scores
    if scores is None or model.decisions is None:
        return False
    return bool(((scores == scores.min()) | (scores == scores.max())).all())


def _worst(model: ByRule) -> list[Evidence]:
    return [max((one.evidence for one in rule), key=lambda e: e.status.worst) for rule in model]


def _fairer(champion: ByRule, challenger: ByRule) -> Fairer:
    """Fairer is to do better under one of the `deciding_rules`, and worse under none."""
    deciding = deciding_rules(_worst(champion))
    old, new = (np.array([e.status.worst for e in _worst(m)]) for m in (champion, challenger))
    better = [at for at in deciding if new[at] < old[at]]
    if not better or (new > old)[deciding].any():
        return Fairer.NO
    of_rows = champion[0][0].rows.row_weights
    if (of_rows.persons or of_rows.row_counts.sum()) < 2 * BLOCKS:
        return Fairer.UNSHOWN
    choices = sum(comparisons(part) for at in deciding for part in champion[at])
    shown = (
        is_shown_fairer(part, challenger[at], choices)
        for at in better
        for part in champion[at]
        if new[at] < part.evidence.status.worst < np.inf
    )
    return Fairer.SHOWN if any(shown) else Fairer.UNSHOWN
