"""A comparison in words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from evenhand.analyses.compare.record import (
    Doubt,
    Fairer,
    Standing,
    deciding_rules,
    lacks_subgroup,
)
from evenhand.audits.evidence import Evidence
from evenhand.audits.wording.quality import title_of
from evenhand.audits.wording.rules import NAME_PERSONS, REPEATED
from evenhand.render.blocks import Document, Section, TableBlock
from evenhand.render.frames import joined
from evenhand.render.numbers import Style, number, percent
from evenhand.rules.declarations import Rule
from evenhand.utils.checks import listing

if TYPE_CHECKING:
    from evenhand.analyses.compare.result import Comparison

MAX_SWAPS = 12
"""As many groups as the table of an audit has."""
OTHER_SHARE = 0.02
"""A model whose own share of selected rows is further than this from the compared one gets a remark."""


def comparison_sentences(record: Comparison) -> list[str]:
    """The outcome first, then the rows and what viable means."""
    viable, champion, count = record.viable, record.champion, len(record.standings) - 1
    against = f"against the champion {champion.name!r}"
    if count == 1:
        outcome = f"{record.standings[1].name!r} is {'' if viable else 'NOT '}viable {against}."
    elif viable:
        verb = "is" if len(viable) == 1 else "are"
        outcome = (
            f"{len(viable)} of {count} challengers {verb} viable {against}: {listing(viable)}."
        )
    else:
        outcome = f"None of the {count} challengers is viable {against}."
    rows = f"The models are compared on {record.rows:,} rows"
    rows += f" of {record.persons:,} persons" if record.persons else ""
    if champion.selected is not None:
        own = ", as the champion does" if record.top is None else ""
        label = f" Selected means the decision {record.selects}." if record.selects else ""
        rows += f", each selecting its top {_share(champion.selected)}{own}.{label}"
    measure = title_of(record.measure)
    loss = f"at most {record.tolerance:g} of" if record.tolerance else "no"
    meaning = (
        f"A viable model is shown, at {percent(record.confidence)} confidence, to be fairer and to lose "
        f"{loss} {measure}, and it breaks no rule that the champion keeps."
    )
    if record.tolerance is None:
        meaning += " To accept some loss, declare a tolerance."
    elif record.lead < record.tolerance:
        meaning += (
            f" The champion leads a constant by only {number(record.lead)}, so a viable model must "
            "also be shown to lose less than that."
        )
    doubt = [doubt_sentence(record)] if record.doubt else []
    return [outcome, *doubt, rows if champion.selected is not None else f"{rows}.", meaning]


def doubt_sentence(record: Comparison) -> str:
    """Why no model can be viable on these rows."""
    if record.doubt == Doubt.REPEATED:
        return f"{REPEATED} They are not independent, so no model is viable. {NAME_PERSONS}"
    if record.doubt == Doubt.BACKWARDS:
        return (
            f"The scores of the champion {record.champion.name!r} run backwards: they are higher for "
            "the label that is not selected. So no model is viable. Reverse them, or name the other "
            "label as the positive one."
        )
    seen = [one.name for one in record.standings if one.seen]
    return (
        f"These rows, or many of them, were used to fit {listing(seen, 3)}. They flatter a model that "
        "has seen them, so none is viable. Compare on rows that are new to all the models."
    )


def comparison_table(record: Comparison) -> TableBlock:
    """A row for each model. `rule_legend` names the rules."""
    models, challengers = record.standings, record.standings[1:]
    table = {"model": [one.name for one in models]}
    table[title_of(record.measure)] = [number(one.quality) for one in models]
    table["change"] = ["", *(number(one.change, "+") for one in challengers)]
    limits = (f"{number(one.low, '+')} to {number(one.high, '+')}" for one in challengers)
    table[f"{percent(record.confidence)} interval"] = ["", *limits]
    worst = [one.worst for one in models]
    table |= rule_columns(record.rules, worst, [[e.attained for e in own] for own in worst])
    table["rules"] = ["met" if one.met else "not met" for one in models]
    table["fairer"] = ["", *(one.fairer.value for one in challengers)]
    table["viable"] = [
        "champion",
        *("yes" if record.is_viable(one) else "no" for one in challengers),
    ]
    return TableBlock(table)


def rule_columns(
    rules: Sequence[Rule], worst: list[list[Evidence]], figures: list[list[float]]
) -> dict[str, list[str]]:
    """A numbered column for each rule, and one for any overall rate that the rule compares with.

    `worst` and `figures` have the shape models x rules.
    """
    columns = {}
    for at, rule in enumerate(rules):
        overall = np.array([own[at].overall for own in worst])
        for title, column in ("rule", np.transpose(figures)[at]), ("overall", overall):
            if title == "rule" or not np.isnan(column).all():
                style = Style.of(column) if rule.metric.of_scores else number
                columns[f"{title} {at + 1}"] = list(map(style, column))
    return columns


def rule_legend(rules: Sequence[Rule]) -> list[str]:
    return [f"rule {position}: {rule}" for position, rule in enumerate(rules, 1)]


def comparison_notes(record: Comparison) -> list[str]:
    """What stands in the way of each challenger, and what a reader should know of the figures."""
    challengers, champion, share = record.standings[1:], record.champion, record.champion.selected
    notes = []
    for one in challengers:
        if faults := _faults(record, one):
            notes.append(f"{one.name!r} {'; it '.join(faults)}.")
        elif record.is_viable(one) and not one.met:
            notes.append(f"{one.name!r} is viable, but still breaks {_rules(_broken(one))}.")
    if record.of_decisions:
        notes.append("The champion has only decisions, so each AUC is that of a model's decisions.")
    if share is not None and record.top is not None and record.top - share > OTHER_SHARE / 10:
        notes.append(f"The champion's tied scores keep it below the top {percent(record.top)}.")
    if tied := [one.name for one in challengers if one.splits_ties]:
        notes.append(
            f"This share falls among tied scores of {listing(tied, 3)}, so the ties count as broken "
            "at random. Such a model must also be fairer both with and without all the tied rows."
        )
    own = [one for one in challengers if one.seen is not None and one.own_share is not None]
    moved = [one for one in own if share and abs((one.own_share or 0) - share) > OTHER_SHARE]
    if share and (missed := [one for one in moved if not one.met]):
        notes.append(
            f"By itself {missed[0].name!r} selects {_share(missed[0].own_share)}. To keep the "
            f"rules at the compared share, train with top={share:.3g}."
        )
    if record.viable and (unknown := [o.name for o in record.standings if o.seen is None]):
        notes.append(f"This holds only if the rows are new to {listing(unknown, 3)}.")
    if not champion.met:
        notes.insert(0, f"The champion breaks {_rules(_broken(champion))}.")
    return notes


def _share(share: float | None) -> str:
    return percent(float(f"{share or 0:.3g}"))


def _broken(one: Standing) -> list[int]:
    return [at for at, evidence in enumerate(one.worst) if not evidence.status.met]


def _rules(positions: list[int]) -> str:
    *first, last = (str(at + 1) for at in positions)
    return f"rules {', '.join(first)} and {last}" if first else f"rule {last}"


def _faults(record: Comparison, one: Standing) -> list[str]:
    """Each condition of being viable that the model misses, as the rest of a sentence."""
    faults, measure, old = [], title_of(record.measure), record.champion.worst
    if one.high < -record.accepted_loss:
        faults.append(f"loses at least {number(-one.high)} of {measure}")
    elif not record.is_within_tolerance(one):
        faults.append(f"may lose as much as {number(-one.low)} of {measure}")
    broken, deciding = record.newly_broken(one), deciding_rules(old)
    worse = [at for at in deciding if one.worst[at].status.worst > old[at].status.worst]
    if one.fairer == Fairer.UNSHOWN and any(lacks_subgroup(old[at]) for at in deciding):
        faults.append("is fairer on these rows, but a subgroup has none to show that")
    elif one.fairer == Fairer.UNSHOWN:
        sizes = np.concatenate([one.worst[at].rows for at in deciding])
        least = int(sizes[sizes > 0].min(initial=record.rows))
        small = f" (the smallest group counts {least:,} rows)" if least < 100 else ""
        faults.append(f"is fairer on these rows, but that may be chance{small}")
    elif one.fairer == Fairer.NO and not set(worse) & set(broken):
        faults.append(f"does worse under {_rules(worse)}" if worse else "is no fairer")
    if broken:
        faults.append(f"breaks {_rules(broken)}, which the champion keeps")
    return faults


def swap_sections(record: Comparison) -> Document:
    """If models select, the swaps in the largest groups under one challenger.

    That challenger is the best predictor among the viable ones, or else among the fairer ones.
    """

    def rank(one: Standing) -> tuple[bool, bool, bool, float]:
        return record.is_viable(one), one.met, one.fairer == Fairer.SHOWN, one.quality

    name = max(record.standings[1:], key=rank).name
    if not (parts := [part.columns() for part in record.swapped if part.model == name]):
        return
    found = joined(parts)
    rows = np.sort(np.argsort(-found["n"], kind="stable")[:MAX_SWAPS])
    names = {key: list(found[key][rows]) for key in ("by", "group", "class") if found[key][0]}
    figures = {key: [f"{count:,}" for count in found[key][rows]] for key in ("n", "gained", "lost")}
    style = Style.of(np.r_[found["before"], found["after"]])
    figures |= {key: list(map(style, found[key][rows])) for key in ("before", "after")}
    predicts = record.champion.selected is None and record.measure in ("r2", "deviance_explained")
    change = "gets a higher or a lower prediction" if predicts else "gains and loses"
    title = f"Who {change} if {name!r} replaces the champion"
    yield Section("", [title, TableBlock(names | figures, right=figures)])
