"""What the charts of an audit draw, read back from their figures."""

import io

import numpy as np
import pytest
from helpers import GAP, fit
from matplotlib.figure import Figure

import evenhand as eh

HOSTILE = "$\\frac{$ <b>"
RATES = {"sex": np.repeat([HOSTILE, "m"], 100)}, np.arange(200) % 100 < np.repeat([30, 50], 100)


def drawn(audit):
    figure = audit.plot(Figure())
    figure.savefig(io.BytesIO(), format="svg")
    return figure.subfigs


@pytest.mark.parametrize(
    ("rule", "points", "band"),
    [
        (GAP, [0.2, 0.2], (0, 0.05)),
        (eh.Parity("selection_rate", "sex", ratio=0.8), [0.6, 0.6], (0.8, 1)),
        (eh.Bound("selection_rate", "sex", at_least=0.4, at_most=0.7), [0.3, 0.5], (0.4, 0.7)),
    ],
)
def test_each_group_is_drawn_against_the_allowed_band(rule, points, band):
    (row,) = drawn(eh.audit(rule, None, RATES[1], sensitive_features=RATES[0]))
    bounded, rates = row.axes
    assert [label.get_text() for label in bounded.get_yticklabels()] == [HOSTILE, "m"]
    assert bounded.collections[0].get_offsets()[:, 0].tolist() == pytest.approx(points)
    assert bounded.patches[0].get_bbox().intervalx == pytest.approx(band)
    assert rates.collections[1].get_offsets()[:, 0].tolist() == pytest.approx([0.3, 0.5])


SCORES, SEX = np.arange(200), np.repeat([HOSTILE, "m", HOSTILE, "m"], [80, 20, 20, 80])
BY_SHARE = np.array(
    [[np.mean(SCORES[s == SEX] >= 200 - 2 * k) for k in range(30, 71)] for s in (HOSTILE, "m")]
)


@pytest.mark.parametrize(
    ("limits", "worst"),
    [
        ({"gap": 0.1}, [np.ptp(BY_SHARE, axis=0)]),
        ({"ratio": 0.8}, [BY_SHARE.min(axis=0) / BY_SHARE.max(axis=0)]),
        ({"at_most": 0.7}, [BY_SHARE.max(axis=0)]),
        ({"at_least": 0.2, "at_most": 0.7}, [BY_SHARE.min(axis=0), BY_SHARE.max(axis=0)]),
    ],
)
def test_a_range_is_drawn_across_its_cutoffs(limits, worst):
    kind = eh.Bound if "at_most" in limits else eh.Parity
    rule = kind("selection_rate", "sex", top=(0.3, 0.7), **limits)
    (row,) = drawn(eh.audit(rule, None, SCORES >= 120, y_score=SCORES, sensitive_features=SEX))
    *lines, operating_point = row.axes[0].lines
    assert np.array([line.get_ydata() for line in lines]) == pytest.approx(np.array(worst))
    assert lines[0].get_xdata() == pytest.approx(np.arange(30, 71))
    assert operating_point.get_xdata() == pytest.approx([40, 40])
    assert np.array([line.get_ydata() for line in row.axes[1].lines]) == pytest.approx(BY_SHARE)


def test_the_report_draws_a_range_and_keeps_names_out_of_the_chart(tmp_path):
    rule = eh.Parity("selection_rate", "sex", gap=0.1, top=(0.3, 0.7))
    audit = eh.audit(rule, None, None, y_score=SCORES, sensitive_features=SEX)
    html = eh.write_report(audit, tmp_path / "page.html").html
    assert "top share of the rows" in html
    assert html.count("&lt;b&gt;") == 2, "in the table and in the legend"
    assert "<b>" not in html


def test_a_rule_that_is_undefined_is_drawn_as_such():
    rule = eh.Parity("precision", "sex", ratio=0.8)
    (row,) = drawn(eh.audit(rule, RATES[1], np.zeros(200, bool), sensitive_features=RATES[0]))
    assert "NOT met" in row.get_suptitle()


def test_the_reliability_chart_has_each_groups_bins(table, tmp_path):
    model = fit(table, baseline=True)
    axes = drawn(model.result_.audit)[1].axes
    bins = model.result_.audit.quality(bins=True).set_index("group")
    for line, name in zip(axes[0].lines, axes[1].get_legend().texts, strict=False):
        expected = bins.loc[name.get_text(), ["mean_score", "observed"]]
        assert line.get_xydata() == pytest.approx(expected.to_numpy())
    assert [name.get_text() for name in axes[1].get_legend().texts] == ["f", "m"]
    plain, fair = model.result_.quality().query("group == 'all'").auc
    html = eh.write_report(model, tmp_path / "page.html").html
    assert f"{plain:.4f} → {fair:.4f}" in html
    assert "Calibration by sex" in html


def test_calibration_stands_beside_a_rule_on_scores(table, tmp_path):
    model = fit(table, eh.Parity("mean_score", "sex", gap=0.05), baseline=True, holdout=0.3)
    plain, fair = (row for _, row in model.result_.quality().query("group == 'f'").iterrows())
    said = f"{fair.mean_score:.4f} (plain {plain.mean_score:.4f}), mean outcome {fair.observed:.4f}"
    assert said in str(model.result_)
    assert said in eh.write_report(model, tmp_path / "page.html").html
