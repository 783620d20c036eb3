"""A frontier in words."""

from collections.abc import Sequence

import numpy as np

from evenhand.analyses.frontier.record import Point
from evenhand.audits.wording.quality import title_of
from evenhand.render.tables import Style, aligned, number
from evenhand.rules.declarations import Rule


def frontier_table(points: Sequence[Point]) -> dict[str, list[str]]:
    """The cells of the table of points, by column."""
    table = {
        "point": [str(position) for position in range(len(points))],
        "strictness": [f"{point.strictness:.2f}" for point in points],
    }
    for name in filter(points[0].figures.__contains__, ("accuracy", "auc", "r2", "rmse")):
        figures = np.array([point.figures.get(name) for point in points], float)
        style = Style.of(figures) if name == "rmse" else number
        table[title_of(name)] = list(map(style, figures))
    if points[0].selected is not None:
        table["selected"] = [f"{point.selected:.1%}" for point in points]
    table["declared rules"] = [
        ("met" if p.met else "not met") + (", constant" if p.constant else "") for p in points
    ]
    for at, evidence in enumerate(points[0].worst):
        figures = np.array([point.attained[at] for point in points])
        style = Style.of(figures) if evidence.rule.metric.of_scores else number
        table[f"rule {at + 1}"] = list(map(style, figures))
    return table


def frontier_text(points: Sequence[Point], rules: Sequence[Rule], rows: int, plain: bool) -> str:
    """`plain` says that the first point was trained under no rule at all."""
    first = "is the plain model" if plain else "has no parity rules"
    title = f"On the {rows:,} validation rows. Strictness 0 {first}, 1 the declared rules."
    legend = [f"rule {position}: {rule}" for position, rule in enumerate(rules, 1)]
    return "\n".join([title, "", *aligned(frontier_table(points)), "", *legend])


def point_sentence(position: int, point: Point) -> str:
    """What heads the report of a point other than the declared one."""
    return (
        f"This is point {position} of the frontier. It {'meets' if point.met else 'does NOT meet'} the "
        "declared rules. What follows is about the bounds that it was trained under."
    )
