"""Totals over an exposure on the command line, against the same rates and weights worked out in pandas."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run
from sklearn.metrics import d2_tweedie_score

import evenhand as eh
from evenhand.data.files import delimited


def policies(rows, seed):
    random = np.random.default_rng(seed)
    man, years = random.random(rows) < 0.5, random.uniform(0.05, 1, rows).round(3)
    power, miles = (random.normal(size=(2, rows)) + np.outer([0.5, 1.5], man)).round(2)
    claims = random.poisson(years * 0.3 * np.exp(0.5 * power))
    columns = {"sex": np.where(man, "m", "f"), "power": 90 + 20 * power, "miles": miles}
    columns |= {"month": random.integers(1, 4, rows), "years": years, "claims": claims}
    return pd.DataFrame(columns | {"paid": random.gamma(2 * claims, 500).round(2)})


OLD, NEW = policies(4000, 0), policies(3000, 1)
KEYS = 'task = "regression"\nlabel = "claims"\nlearner = "poisson_regression"\n'
TOTALS = f'{KEYS}exposure = "years"\ndrop = ["paid", "month"]\n'
PRICES = '[[rule]]\nmetric = "mean_score"\nby = "sex"\nratio = 0.9\n'
COVER = '[[rule]]\nmetric = "mean_residual"\nby = "sex"\nat_least = -0.2\nat_most = 0.2\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rules.toml").write_text(TOTALS + PRICES)
    OLD.to_csv("old.csv", index=False)
    NEW.to_csv("new.csv", index=False)


def answer(words):
    done = run(*words.split(), "--json")
    assert done.exit_code in (0, 3, 4), done.output
    return json.loads(done.stdout)


def refusal(words):
    done = run(*words.split())
    assert done.exit_code == 2, done.output
    return done.stderr


def starter(table, *options):
    table.to_csv("rows.csv", index=False)
    assert run("init", "rows.csv", "-o", "first.toml", *options).exit_code == 0
    return tomllib.loads(Path("first.toml").read_text())


def test_the_starter_file_gives_a_tariff_that_covers_the_claims():
    keys = starter(OLD)
    assert (keys["label"], keys["exposure"], keys["drop"]) == ("claims", "years", ["paid"])
    assert answer("fit first.toml old.csv -o model")["met"]
    OLD.drop(columns=["years", "claims"]).to_csv("quotes.csv", index=False)
    assert "per unit of 'years'" in run("predict", "model", "quotes.csv", "-o", "out.csv").output
    prices = pd.read_csv("out.csv").prediction
    # Two standard errors of the quarter of the claims that training did not see.
    assert prices @ OLD.years == pytest.approx(OLD.claims.sum(), rel=0.04)
    assert prices.std() > 0.3 * prices.mean()


def test_the_coefficients_give_the_prices_from_the_raw_columns():
    table = OLD.assign(
        power=OLD.power.mask(OLD.index % 9 == 0), use=np.where(OLD.month > 1, "a", "b")
    )
    table.to_csv("old.csv", index=False)
    found = {
        row["term"]: row["fair"]
        for row in answer("fit rules.toml old.csv -o model")["coefficients"]
    }
    terms = {"intercept": 1, "power": table.power.fillna(0), "miles": table.miles}
    terms |= {"power is missing": table.power.isna(), "use = a": table.use == "a"}
    terms |= {"use = b": table.use == "b"}
    assert list(found) == list(terms)
    by_hand = np.exp(sum(found[name] * values for name, values in terms.items()))
    np.testing.assert_allclose(eh.load("model").predict(table), by_hand)


@pytest.mark.parametrize(
    ("table", "label", "expected"),
    [
        (OLD, "paid", {"exposure": "years", "learner": "tweedie_regression", "drop": ["claims"]}),
        (
            OLD.drop(columns=["claims", "paid"]).assign(y=OLD.claims / OLD.years),
            "y",
            {"weight": "years", "exposure": None, "learner": "poisson_regression"},
        ),
        (OLD.assign(years=OLD.month * 7), "claims", {"exposure": None, "learner": None}),
        (OLD, "power", {"exposure": None, "drop": []}),
        (OLD.assign(claims=np.minimum(OLD.claims, 1)), "claims", {"drop": ["paid"], "task": None}),
    ],
    ids=["an amount", "a rate", "whole years", "no claims", "two classes"],
)
def test_init_tells_totals_from_other_labels(table, label, expected):
    keys = starter(table, "--label", label)
    assert {key: keys.get(key) for key in expected} == expected


@pytest.mark.parametrize(
    "command",
    [
        "fit {} -o other",
        "audit {} --score price",
        "compare {} price flat",
        "monitor {} --score price --period month",
        "scan {} --score price --depth 1",
        "frontier {} --points 2",
    ],
)
def test_totals_over_an_exposure_give_what_rates_and_weights_give(command, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 15)
    table = NEW.assign(share=1 + NEW.month / 2, price=0.3 * np.exp((NEW.power - 90) / 50))
    table = table.assign(flat=0.3 + 0.01 * NEW.miles)
    table.to_csv("totals.csv", index=False)
    rates = table.assign(claims=table.claims / table.years, share=table.share * table.years)
    rates.drop(columns="years").to_csv("rates.csv", index=False)
    shared = f'weight = "share"\ndrop = ["paid", "month", "price", "flat"]\n{PRICES}{COVER}'
    Path("totals.toml").write_text(f'{KEYS}exposure = "years"\n{shared}')
    Path("rates.toml").write_text(KEYS + shared)
    ours, theirs = (
        answer(command.format(f"{n}.toml {n}.csv"))["rows"] for n in ("totals", "rates")
    )
    assert theirs
    pd.testing.assert_frame_equal(pd.DataFrame(ours), pd.DataFrame(theirs), rtol=1e-5)


def test_an_average_cost_is_a_total_over_the_claims_and_rows_without_any_count_for_nothing():
    keys = (
        'task = "regression"\nlabel = "paid"\nexposure = "claims"\nlearner = "gamma_regression"\n'
    )
    Path("rules.toml").write_text(keys + PRICES)
    assert answer("fit rules.toml old.csv -o model")["met"]
    found, hit = answer("audit rules.toml new.csv --model model"), NEW[NEW.claims > 0]
    costs = eh.load("model").predict(hit)
    explained = d2_tweedie_score(hit.paid / hit.claims, costs, sample_weight=hit.claims, power=2)
    assert found["deviance_explained"] == pytest.approx(explained)
    assert found["actual_to_expected"] == pytest.approx(hit.paid.sum() / (costs @ hit.claims))


@pytest.mark.parametrize("command", ["fit {} -o model", "audit {} --score power"])
@pytest.mark.parametrize(
    ("years", "said"),
    [
        (0, "Row 9 .*exposure.* is 0"),
        (-1, "row 9 needs an exposure"),
        (np.nan, "row 9 needs an exp"),
    ],
)
def test_an_exposure_that_gives_no_rate_is_refused_by_its_row(command, years, said):
    table = OLD.copy()
    table.loc[7, ["years", "claims"]] = years, 1
    table.to_csv("old.csv", index=False)
    assert re.search(said, refusal(command.format("rules.toml old.csv")))


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ('label = "claims"\nexposure = "years"\n', 'needs task = "regression"'),
        (f'{TOTALS}weight = "years"\n', "already weighs"),
        (f'{TOTALS}keep = ["years"]\n', "cannot also be a feature"),
    ],
)
def test_an_exposure_in_another_role_is_refused(keys, said):
    Path("rules.toml").write_text(keys + PRICES)
    assert said in refusal("fit rules.toml old.csv -o model")


def test_a_models_rates_are_not_set_against_totals():
    answer("fit rules.toml old.csv -o model")
    Path("rules.toml").write_text(KEYS + COVER)
    assert 'exposure = "years"' in refusal("audit rules.toml new.csv --model model")
    Path("rules.toml").write_text(f'{KEYS}exposure = "month"\n{COVER}')
    assert 'exposure = "years"' in refusal("audit rules.toml new.csv --model model")
    Path("rules.toml").write_text(f'{KEYS}exposure = "Years"\n{COVER}')
    assert answer("audit rules.toml new.csv --model model")["rows_read"] == len(NEW)


def test_the_empty_exposure_that_init_offers_names_no_column():
    Path("rules.toml").write_text(f'{KEYS}exposure = ""\n{PRICES}')
    found = answer("audit rules.toml new.csv --score power")
    assert found["observed"] == pytest.approx(NEW.claims.mean())


def test_a_scan_passes_over_the_cost_of_the_claims_unless_it_is_named():
    NEW.assign(price=0.3 * np.exp((NEW.power - 90) / 40)).to_csv("new.csv", index=False)
    Path("rules.toml").write_text(TOTALS + COVER)
    found = answer("scan rules.toml new.csv --score price --depth 1")
    assert found["exit_code"] == 0 and found["columns"] == ["sex", "power", "miles", "month"]
    assert found["notes"] == ["Passed over as giving the label away: 'paid'."]
    assert answer("scan rules.toml new.csv --score price --columns paid")["exit_code"] == 3
