"""The search for the worst-treated groups: its false findings, its power, its cost and its use.

All scans have the default depth, `min_size` and confidence. The part `peers` needs
`pip install sliceline fairaudit`. Times are CPU seconds.
"""

from functools import cache
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from scipy import sparse
from scipy.special import xlogy
from typer.testing import CliRunner

import evenhand as eh
from benchmarks.datasets import load
from benchmarks.harness import Bench, peak_megabytes, show, timed
from evenhand.cli.main import app

ROWS = 4_000


def people(random, rows):
    return {
        "sex": random.choice(["f", "m"], rows),
        "region": random.choice(list("abcde"), rows, p=[0.4, 0.3, 0.15, 0.1, 0.05]),
        "age": random.integers(18, 80, rows),
        "income": np.where(random.random(rows) < 0.05, np.nan, random.lognormal(10, 0.6, rows)),
    }


def null_scan(case, seed):
    """A scan of generated rows in which no group is past the bound."""
    random = np.random.default_rng(seed)
    X, u = people(random, ROWS), random.random(ROWS)
    women, y = X["sex"] == "f", random.random(ROWS) < 0.4
    metric, y_true, options = "selection_rate", None, {}
    if case == "no difference":
        decided = u < 0.13
    elif case == "rare events":
        decided = u < 0.01
    elif case == "half at the gap":
        decided, options = u < 0.2 + 0.1 * women, {"gap": 0.05}
    elif case == "half at the ratio":
        decided, options = u < np.where(women, 0.4, 0.6), {"ratio": 0.8, "side": "below"}
    elif case.startswith("one column at the gap"):
        X, options = {"sex": X["sex"]}, {"gap": 0.05, "side": "above"}
        chance = 0.2 + 0.1 * women
        if case.endswith("four rows each"):
            person = options["person"] = np.arange(ROWS) // 4
            X["sex"], chance = X["sex"][person], random.beta(chance, 1 - chance)[person]
        decided = u < chance
    elif case in ("precision", "f1"):
        metric, y_true, decided = case, y, u < 0.2 + 0.5 * y
    elif case == "uneven weights":
        decided, options = u < 0.13, {"sample_weight": random.lognormal(0, 1, ROWS)}
    elif case == "rare rows weigh 21":
        decided = u < 0.02
        options = {"sample_weight": 1 + 20 * decided}
    elif case.endswith("persons"):
        shares = random.lognormal(0, 1.5 * (case == "uneven persons"), ROWS // 5)
        person = random.choice(len(shares), ROWS, p=shares / shares.sum())
        X, options = {name: cells[person] for name, cells in X.items()}, {"person": person}
        decided = u < random.beta(0.2, 0.8, len(shares))[person]
    elif case == "claims over exposure":
        years = random.uniform(0.02, 1, ROWS)
        y_true = random.poisson(0.15 * years) * random.lognormal(7, 1.2, ROWS) / years
        metric, decided, options = "mean_residual", 300 + u, {"sample_weight": years}
    elif case == "uneven spread":
        errors = (random.lognormal(0, 1, ROWS) - np.exp(0.5)) * np.where(X["age"] > 70, 10, 1)
        metric, y_true, decided = "mean_residual", u + errors, u
    else:
        metric = {"log-normal residuals": "mean_residual"}.get(case, "mean_squared_error")
        y_true, decided = random.lognormal(0, 1.2, ROWS), 2 + u / 10
    return eh.scan(metric, y_true, decided, features=X, **options)


NULLS = ["no difference", "rare events", "half at the gap", "half at the ratio", "precision", "f1"]
NULLS += ["one column at the gap", "one column at the gap, four rows each"]
NULLS += ["uneven weights", "rare rows weigh 21", "repeated persons", "uneven persons"]
NULLS += [
    "log-normal residuals",
    "log-normal squared errors",
    "claims over exposure",
    "uneven spread",
]


def count_false(_, case, scans):
    return {"with a finding": sum(bool(null_scan(case, seed).grouping) for seed in range(scans))}


def false_findings(bench):
    """Scans of 4,000 generated rows and four raw columns, where no group is past the bound.

    In the cases "at the gap" and "at the ratio", every group within one sex lies exactly at the bound.
    """
    show(bench.grid(count_false, case=NULLS, scans=[10 if bench.quick else 200]))


@cache
def adults(folder):
    """10,000 rows of Adult, raw and binned, the planted group, and all conjunctions of 50 or more rows."""
    raw = load(folder, "adult").X.sample(10_000, random_state=0).reset_index(drop=True)
    raw = raw[["sex", "race", "age", "education", "marital-status", "hours-per-week"]]
    levels = {"HS-grad": "high school", "Bachelors": "degree", "Some-college": "some college"}
    levels |= dict.fromkeys(["Assoc-voc", "Assoc-acdm"], "some college")
    levels |= dict.fromkeys(["Masters", "Doctorate", "Prof-school"], "higher degree")
    raw = raw.assign(education=raw.education.astype(str).map(levels).fillna("less"))
    binned = raw.astype(str).assign(
        age=pd.cut(raw.age, [0, 25, 35, 45, 55, 99]).astype(str),
        **{"hours-per-week": pd.cut(raw["hours-per-week"], [0, 39, 40, 99]).astype(str)},
    )
    planted = (raw.sex == "Female") & raw.age.between(36, 45) & (raw.education == "some college")
    sets = (list(names) for depth in (1, 2, 3) for names in combinations(binned, depth))
    groups = [rows for names in sets for rows in binned.groupby(names).indices.values()]
    masks = [np.isin(raw.index, rows) for rows in groups if len(rows) >= 50]
    return raw, binned, planted.to_numpy(), sparse.csr_array(np.array(masks, float))


def members(table, conditions):
    inside = np.ones(len(table), bool)
    for name, one in conditions.items():
        if isinstance(one, dict):
            ends = one.get("at_least", -np.inf), one.get("below", np.inf)
            inside &= table[name].between(*ends, inclusive="left").to_numpy()
        else:
            inside &= (table[name].isna() if one == "(missing)" else table[name] == one).to_numpy()
    return inside


def by_scan(table, errors):
    found = eh.scan("selection_rate", None, errors, features=table, side="above")
    return [members(table, conditions) for conditions in found.grouping.groups.values()]


def by_permutation(groups, errors, random):
    """The groups whose likelihood ratio is above the 95th percentile of 499 shuffles' maxima."""
    shuffles = np.column_stack([errors, *(random.permutation(errors) for _ in range(499))])
    hits, size = groups @ shuffles.astype(float), groups.sum(axis=1)[:, None]
    others, rest = errors.sum() - hits, len(errors) - size
    parts = (hits, size), (size - hits, size), (others, rest), (rest - others, rest)
    fit = sum(xlogy(count, count / total) for count, total in parts)
    fit = np.where(hits / size > others / rest, fit, -np.inf)
    passed = np.flatnonzero(fit[:, 0] > np.sort(fit[:, 1:].max(axis=0))[474])
    return list(groups[passed[np.argsort(-fit[passed, 0])]].toarray() > 0)


def by_sliceline(table, errors):
    from sliceline.slicefinder import Slicefinder

    finder = Slicefinder(alpha=0.99, k=5, max_l=3, min_sup=50, verbose=False)
    finder.fit(table.to_numpy(), 1.0 * errors)
    return list(finder.transform(table.to_numpy()).T > 0) if len(finder.top_slices_) else []


def by_fairaudit(groups, errors):
    """Its simultaneous tests from 200 resamples, over the groups that it is given, in order of their z."""
    from fairaudit import Auditor, Metric

    masks, errors = groups.toarray().T > 0, 1.0 * errors
    metric = Metric("errors", lambda z, y: z, lambda z, y, *_: z.mean())
    auditor = Auditor(masks[:, :1], errors, errors, metric)
    resampling = {"B": 200, "seed": 0, "student": "mad", "student_threshold": 25}
    auditor.calibrate_groups(0.05, "upper", masks, epsilon=0.0, bootstrap_params=resampling)
    z = (errors - errors.mean()) @ masks / np.sqrt(masks.sum(axis=0))
    return [masks[:, at] for at in np.argsort(-z).tolist() if auditor.query_group(at)[0][0]]


def find_planted(folder, method, rate, trials):
    raw, binned, planted, groups = adults(folder)
    counts, hits, seconds = [], 0, 0
    for seed in range(trials):
        random = np.random.default_rng(seed)
        errors = random.random(len(raw)) < np.where(planted, rate, 0.13)
        search, *arguments = {
            "scan, binned columns": (by_scan, binned, errors),
            "scan, raw columns": (by_scan, raw, errors),
            "permutation test": (by_permutation, groups, errors, random),
            "SliceLine": (by_sliceline, binned, errors),
            "fairaudit": (by_fairaudit, groups, errors),
        }[method]
        found, took = timed(lambda: search(*arguments))  # noqa: B023
        counts, seconds = [*counts, len(found)], seconds + took
        hits += bool(found) and (found[0] & planted).sum() >= (found[0] | planted).sum() / 2
    reported = [count for count in counts if count]
    figures = {"report a group": len(reported), "found": hits}
    return figures | {"median groups": np.median(reported or [0]), "seconds": seconds / trials}


def planted(bench):
    """On 10,000 rows of Adult, errors are 13%, but `rate` for women of 36 to 45 with some college.

    The group is found if the first one reported overlaps it by half (Jaccard). The permutation test is
    given the conjunctions of the binned columns. The median is over the trials that report a group.
    """
    _, _, group, groups = adults(bench.data)
    print(f"The planted group has {group.sum()} rows, among {groups.shape[0]:,} conjunctions.\n")
    methods = ["scan, binned columns", "scan, raw columns", "permutation test"]
    trials = [10 if bench.quick else 100]
    show(bench.grid(find_planted, method=methods, rate=[0.13, 0.23, 0.3], trials=trials))


def peers(bench):
    """The first trials of `planted`, under SliceLine 0.3.0 at alpha 0.99 and fairaudit 0.0.1."""
    rates, methods = [0.13, 0.23, 0.3], ["scan, binned columns", "SliceLine", "fairaudit"]
    show(bench.grid(find_planted, method=methods, rate=rates, trials=[1 if bench.quick else 5]))


def wide(rows):
    """Fifteen numbers and five categories, with labels and decisions whose errors vary by group."""
    random = np.random.default_rng(0)
    X = pd.DataFrame({f"x{at}": random.normal(size=rows) for at in range(15)})
    for at in range(5):
        X[f"c{at}"] = pd.Categorical(random.integers(0, 3 + 2 * at, rows))
    merit = X.x0 + X.x1 * (X.c0 == 0) + X.x2 * X.x3
    return X, merit + random.logistic(size=rows) > 0, X.x0 > 0


def wide_scan(rows):
    X, y, decided = wide(rows)
    return lambda: eh.scan("error_rate", y, decided, features=X, gap=0.02, side="above")


def time_scan(_, rows):
    X, y, _ = wide(rows)
    plain = timed(lambda: LGBMClassifier(n_jobs=1, verbose=-1).fit(X, y))[1]
    found, seconds = timed(wide_scan(rows))
    figures = {"findings": len(found.grouping), "seconds": seconds, "plain fits": seconds / plain}
    return figures | {"MB of the process": peak_megabytes(wide_scan, rows)["process"]}


def speed(bench):
    """Twenty columns at depth 3, beside a plain LightGBM fit on the same rows."""
    show(bench.grid(time_scan, rows=[100_000] if bench.quick else [100_000, 1_000_000]), 1)


def known_gaps(bench):
    """False positives of LightGBM on a held-out half of COMPAS, and callbacks in `resume`."""
    train, new = load(bench.data, "compas").split(0, (0.5, 0.5))
    decided = LGBMClassifier(n_jobs=1, verbose=-1).fit(train.X, train.y).predict(new.X)
    resume = pd.read_csv(bench.data / "resume.csv.gz")
    called, advert = resume.pop("received_callback"), resume.pop("job_ad_id")
    scans = {
        f"COMPAS, {name}": eh.scan("false_positive_rate", new.y, decided, features=X, side="above")
        for name, X in {"race, sex and age": new.X[["race", "sex", "age"]], "all": new.X}.items()
    }
    for name, X in {"race and gender": resume[["race", "gender"]], "all": resume}.items():
        for rows, person in {"rows": None, "adverts": advert}.items():
            scans[f"Resume, {name}, counting {rows}"] = eh.scan(
                "selection_rate", None, called, features=X, person=person, side="below"
            )
    for name, found in scans.items():
        print(f"{name}:\n\n```text\n{found}\n```\n")


REPAIRS = {"adult": ("false_negative_rate", 0.1), "census_kdd": ("false_negative_rate", 0.1)}
REPAIRS["compas"] = ("false_positive_rate", 0.05)


def repair_once(folder, table, seed):
    data, (metric, gap) = load(folder, table), REPAIRS[table]
    train, looked, new = data.split(
        seed, (0.2, 0.2, 0.6) if table == "census_kdd" else (0.4, 0.3, 0.3)
    )
    plain = LGBMClassifier(n_jobs=1, verbose=-1).fit(train.X, train.y)
    options = {"gap": gap, "side": "above"}
    found = eh.scan(metric, looked.y, plain.predict(looked.X), features=looked.S, **options)
    figures = {"metric": metric, "gap": gap, "findings": len(found.grouping)}
    if not found.grouping:
        return figures
    rule = eh.Parity(metric, found.grouping, against="overall", **options)
    fair = eh.FairClassifier(rules=rule).fit(train.X, train.y, sensitive_features=train.S)
    for name, model in {"plain": plain, "fair": fair}.items():
        audit = eh.audit(rule, new.y, decided := model.predict(new.X), sensitive_features=new.S)
        figures[f"{name} gap"] = audit.summary()["value"][0]
        figures[f"{name} accuracy"] = np.mean(decided == new.y)
    return figures | {"verdict": audit.verdict}


def repair(bench):
    """Train, scan the sensitive columns of other rows, refit under the findings, and audit a third part."""
    show(bench.grid(repair_once, table=list(REPAIRS), seed=bench.splits(2)))


def tags(bench):
    """A rule file on the eleven overlapping tags of HateXplain: fit and save on 70%, and audit the rest."""
    posts = pd.read_csv(bench.data / "hatexplain_vectors.csv.gz").sample(frac=1, random_state=0)
    lines = ['label = "abusive"', "[[rule]]", 'metric = "false_negative_rate"', "gap = 0.05"]
    lines += ['against = "overall"', 'side = "above"', "[rule.by.subgroups]"]
    lines += [f"{name[4:]} = {{ {name} = 1 }}" for name in posts if name.startswith("tag_")]
    with TemporaryDirectory() as folder:
        rules, old, new, model = (Path(folder, name) for name in ("r.toml", "a.csv", "b.csv", "m"))
        rules.write_text("\n".join(lines))
        posts[:14_000].to_csv(old, index=False)
        posts[14_000:].to_csv(new, index=False)
        for command in (["fit", rules, old, "-o", model], ["audit", rules, new, "--model", model]):
            done = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
            print(f"`evenhand {command[0]}` exits with {done.exit_code}.\n")
    print(f"```text\n{done.stdout}```\n")


if __name__ == "__main__":
    parts = [false_findings, planted, peers, speed, known_gaps, repair, tags]
    Bench("scan", {part.__name__: part for part in parts}).main()
