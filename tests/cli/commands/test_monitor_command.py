"""`evenhand monitor` on logs, against `monitor` on the same rows."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import fit, loans, run

import evenhand as eh
from evenhand.data.files import delimited

RANDOM, ROWS = np.random.default_rng(0), 3000
WHEN = pd.date_range("2025-01-01", "2025-04-30 23:00", periods=ROWS).floor("s")
SEX = RANDOM.choice(["f", "m"], ROWS)
SCORE = (RANDOM.random(ROWS) ** np.where((SEX == "f") & (WHEN.month > 2), 4, 1)).round(4)
LOG = pd.DataFrame({"when": WHEN, "sex": SEX, "score": SCORE, "approved": 1 * (SCORE > 0.5)})
LOG["repaid"] = pd.array(np.where(WHEN.month < 4, RANDOM.random(ROWS) < 0.6, None), "Int64")
LOG["who"], LOG["weight"] = RANDOM.integers(0, 2000, ROWS), RANDOM.integers(1, 4, ROWS)
RULE = '[[rule]]\nmetric = "{}"\nby = "sex"\ngap = 0.05\n'
GAP, RECALL = RULE.format("selection_rate"), RULE.format("recall")
MONTHLY = "--period", "when", "--every", "month"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def watch(*options, rules=GAP, log=LOG, head='label = "repaid"\n', **saving):
    Path("rules.toml").write_text(head + rules)
    log.to_csv("log.csv", index=False, **saving)
    return run("monitor", "rules.toml", "log.csv", *options)


@pytest.mark.parametrize(
    ("options", "top"),
    [
        (["--decision", "approved"], None),
        (["--score", "score", "--cutoff", 0.5], None),
        (["--score", "score"], 0.3),
    ],
)
@pytest.mark.parametrize("person", [None, "who"])
def test_a_file_in_batches_gives_what_its_rows_give(options, top, person, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 15)
    head = 'label = "repaid"\nweight = "weight"\n' + 'person = "who"\n' * bool(person)
    text = "".join(rule + f"top = {top}\n" * bool(top) for rule in (GAP, RECALL))
    done = watch(*MONTHLY, *options, "--json", rules=text, head=head)
    rules = [eh.Parity(metric, "sex", gap=0.05, top=top) for metric in ("selection_rate", "recall")]
    columns = {"y_score": SCORE, "sample_weight": LOG["weight"], "person": person and LOG[person]}
    rows = {"period": WHEN, "every": "month", "sensitive_features": LOG, **columns}
    expected = eh.monitor(rules, LOG["repaid"], LOG["approved"], **rows).as_dict()
    found = json.loads(done.stdout)
    assert (done.exit_code, found["alarm"], found["rows_read"]) == (3, "2025-03", ROWS)
    pd.testing.assert_frame_equal(pd.DataFrame(found["rows"]), pd.DataFrame(expected["rows"]))


def test_memory_grows_with_the_days_and_not_with_the_time_stamps(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 15)
    options, rows = (*MONTHLY, "--decision", "approved"), 20_000

    def peak(count):
        when = pd.date_range(WHEN[0], WHEN[-1], periods=count).floor("s")
        log = LOG[["sex", "approved"]].sample(count, replace=True, random_state=0).assign(when=when)
        watch(*options, log=log, head="independent = true\n")
        tracemalloc.start()
        try:
            done = run("monitor", "rules.toml", "log.csv", *options)
            assert f"Watched {count:,} rows in 4 periods" in done.stdout
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # A row that is kept apart costs at least four floats: its weight, the square, and two counts.
    assert peak(ROWS + rows) - peak(ROWS) < 32 * rows


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d-%b-%Y", "%Y%m%d", "%b %Y"])
def test_dates_as_spreadsheets_save_them(form):
    done = watch(*MONTHLY, "--decision", "approved", date_format=form, sep=";", decimal=",")
    assert done.stdout.startswith("Alarm in 2025-03. Watched 3,000 rows in 4 periods")


def test_unix_times():
    log = LOG.assign(when=WHEN.as_unit("ms").astype("int64"))
    done = watch(*MONTHLY, "--decision", "approved", log=log)
    assert done.stdout.startswith("Alarm in 2025-03. Watched 3,000 rows in 4 periods")


def test_months_without_a_year_are_placed_by_the_order_of_the_rows(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1 << 15)
    options = "--period", "when", "--decision", "approved"
    done = watch(*options, log=LOG.assign(when=(WHEN.month + 9) % 12 + 1))
    assert done.stdout.startswith("Alarm in 1. Watched 3,000 rows in 4 periods, 11 to 2.")
    done = watch(*options, log=LOG.assign(when=LOG.index // 200 % 12 + 1))
    assert (done.exit_code, "without a year" in done.stderr) == (2, True)


def test_no_alarm_exits_0_and_an_alarm_still_writes_the_report():
    log = LOG.assign(when=WHEN.strftime("%b %Y"))
    options = "--period", "when", "--decision", "approved", "--report", "page.html"
    assert watch(*options, log=log[WHEN.month < 3]).exit_code == 0
    assert "No alarm" in Path("page.html").read_text()
    assert watch(*options, log=log).exit_code == 3
    assert "Alarm in Mar 2025" in Path("page.html").read_text()


def test_a_model_is_watched_before_any_outcome_and_on_a_new_group(table):
    eh.save(fit(table), "model.evenhand")
    live = loans(2000, seed=1)
    log = live.X.assign(sex=live.S["sex"], month=np.repeat([1, 2], 1000))
    log.loc[1700:, ["sex", "income"]] = "x", -3
    done = watch("--period", "month", "--model", "model.evenhand", rules=GAP + RECALL, log=log)
    assert done.stdout.startswith("Alarm in 2.")
    assert "Not among the groups in training, and watched all the same: 'x'" in done.stdout
    assert "cannot be judged: no outcome is known" in done.stdout


def test_copied_rows_get_a_caveat_and_still_an_alarm():
    done = watch(*MONTHLY, "--decision", "approved", log=LOG.loc[LOG.index.repeat(2)])
    assert done.exit_code == 3
    assert "false alarms may pass the stated level" in done.stdout


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        (["--period", "wen"], {}, "no column 'wen'"),
        (["--period", "when"], {}, "--every month"),
        (["--period", "when", "--every", "hour"], {}, "--every"),
        (["--period", "sex", "--every", "month"], {}, "which is no date"),
        (MONTHLY, {"log": LOG.assign(when=WHEN.where(LOG.index != 7))}, "first in row 9"),
        (MONTHLY, {"rules": RECALL, "log": LOG.drop(columns="repaid")}, "reads the true labels"),
    ],
)
def test_bad_input_exits_2_and_keeps_the_last_report(options, given, message):
    Path("page.html").write_text("earlier")
    done = watch(*options, "--decision", "approved", "--report", "page.html", **given)
    assert (done.exit_code, Path("page.html").read_text()) == (2, "earlier")
    assert message in done.stderr


def test_a_cutoff_that_new_rows_would_move_is_refused():
    done = watch(*MONTHLY, "--score", "score", head="top = 0.5\n")
    assert done.exit_code == 2
    assert "would move the cutoff" in done.stderr
