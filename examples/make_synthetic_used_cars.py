"""Write synthetic_used_cars.csv. The cars, the makes and the prices are all invented."""

from pathlib import Path

import numpy as np
import polars as pl

MAKES = {"Alder": 0.0, "Birch": 0.18, "Cedar": 0.45, "Rowan": -0.12}
BODIES = {"estate": 0.0, "hatchback": -0.15, "saloon": -0.04}

rng, rows = np.random.default_rng(1), 240
make, body = rng.choice(list(MAKES), rows), rng.choice(list(BODIES), rows)
age = np.round(rng.uniform(0.5, 12, rows), 1)
mileage = np.round(age * rng.uniform(4000, 16000, rows)).astype(int)
effects = [MAKES[m] + BODIES[b] for m, b in zip(make, body, strict=True)]
log_price = 10.2 - 4e-6 * mileage - 0.07 * age + effects + rng.normal(0, 0.08, rows)
columns = {
    "price": np.round(np.exp(log_price), -1).astype(int),
    "mileage": mileage,
    "age": age,
    "make": make,
    "body": body,
    "sold": np.datetime64("2025-01-01") + rng.integers(365, size=rows),
}
pl.DataFrame(columns).write_csv(Path(__file__).with_name("synthetic_used_cars.csv"))
