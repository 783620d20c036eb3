"""Write a SYNTHETIC table of motor policies, in which men drive more. No real people are in it.

Usage: python examples/make_policies.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv


def synthetic_policies(rows, seed, late_rise=0.0):
    """`late_rise` is the share by which claims become more frequent from month 10."""
    random = np.random.default_rng(seed)
    male = random.random(rows) < 0.5
    mileage = random.lognormal(9.1 + 0.35 * male, 0.35)
    power = random.normal(85 + 25 * male, 20).clip(40)
    years_licensed = random.integers(0, 45, rows)
    city = random.random(rows) < 0.4
    exposure = random.uniform(0.25, 1, rows).round(2)
    frequency = 0.25 * (mileage / 10_000) ** 0.6 * np.exp(0.5 * city - 0.03 * years_licensed)
    month = random.integers(1, 13, rows)
    claims = random.poisson(frequency * exposure * (1 + late_rise * (month >= 10)))
    return pa.table(
        {
            "sex": np.where(male, "male", "female"),
            "thousand_km": (mileage / 1000).round(1),
            "power": power.round(),
            "years_licensed": years_licensed,
            "area": np.where(city, "city", "country"),
            "exposure": exposure,
            "month": month,
            "claims": claims,
            "cost": random.gamma(4 * claims, 250 + 2 * power).round(2),
        }
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(exist_ok=True)
    csv.write_csv(synthetic_policies(40_000, seed=1), folder / "policies.csv")
    csv.write_csv(synthetic_policies(40_000, seed=2, late_rise=0.5), folder / "new_policies.csv")
    print(f"Wrote synthetic motor policies (no real people) to {folder}/.")
