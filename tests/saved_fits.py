"""The fits in saved_models. Run this to write the files of a new format version.

A released version's files are never written again: they are what users have.
"""

from pathlib import Path

import pandas as pd
from oracles import CARS

import plumbfit

SAVED = Path(__file__).with_name("saved_models")


def table():
    cars = pd.read_csv(CARS)
    return cars.assign(
        old=cars.age > 4,
        doors=cars.mileage % 3 + 2,
        dealer=cars.index % 20,
        origin=cars.make.map({"Alder": "north", "Birch": "north"}).fillna("south"),
        seats=pd.Categorical(cars.mileage % 7 % 3 + 4, [6, 4, 5]),
        serviced=pd.Categorical(cars.mileage % 2 == 0),
        day=pd.to_datetime(cars.sold),
    )


def by_formula(formula, **options):
    return lambda cars: plumbfit.fit(formula, cars, **options)


FITS = {
    "formula": by_formula(
        "log(price) ~ poly(age, 2) + mileage * make + sold", weights="age", cov="HC3"
    ),
    "arrays": lambda cars: plumbfit.fit_arrays(
        cars[["age", "mileage"]], cars["price"], solver="gd", l2=0.5
    ),
    "no_moments": by_formula("price ~ age + I(12 * age) + body"),
    "flags": by_formula("price ~ 0 + old + mileage:I(doors > 2)"),
    "categoricals": by_formula("price ~ C(seats, contr.treatment(5)) + serviced + age"),
    "dependent": by_formula("price ~ origin + make + age", cov=plumbfit.Cluster("dealer")),
    "levels": by_formula("price ~ C(doors) + day + scale(age)", cov=plumbfit.NeweyWest(3)),
}

if __name__ == "__main__":
    from plumbfit.export.schema import VERSION

    for name, fit in FITS.items():
        moments = False if name == "no_moments" else None
        fit(table()).save(SAVED / f"version_{VERSION}_{name}.json", moments)
