"""Whatever the formula, the model file or the CSV, the outcome is a result or a PlumbfitError.

The runs are seeded and of fixed length. Set FUZZ_ROUNDS for a longer one.
"""

import contextlib
import json
import os
import random
from functools import partial
from pathlib import Path

import pytest
from oracles import CARS, quietly

from plumbfit import PlumbfitError, fit, load
from plumbfit.export.schema import checksum

ANY_WARNING = ".*"  # random input may deserve any of them
ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "300"))
SAVED = sorted(Path(__file__).with_name("saved_models").glob("*.json"))

ATOMS = [
    "age",
    "mileage",
    "make",
    "body",
    "sold",
    "price",
    "`age`",
    "`a b`",
    ".",
    "0",
    "1",
    "2",
    "1e308",
    "0.5",
    "'Alder'",
    "True",
]
JOINTS = [
    *"+++--**/:^,<%|~ ",
    "**",
    "==",
    "!=",
    "%in%",
    "=",
    ".",
    "`",
    "'",
    "\\",
    "\n",
    "#",
    "é",
    "\0",
]
CALLS = [
    "",
    "",
    "I",
    "C",
    "log",
    "exp",
    "np.sqrt",
    "poly",
    "scale",
    "center",
    "contr.treatment",
    "eval",
    "abs",
]
VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2**70,
    1e308,
    -0.5,
    "",
    "x",
    "price ~ .",
    [],
    [[]],
    [1, None],
    {},
    {"a": 1},
]


def expression(rng, depth):
    if depth == 0 or rng.random() < 0.3:
        return rng.choice(ATOMS)
    if rng.random() < 0.4:
        return f"{rng.choice(CALLS)}({expression(rng, depth - 1)})"
    return expression(rng, depth - 1) + rng.choice(JOINTS) + expression(rng, depth - 1)


def exercise(model, data):
    on_rows = partial(model.interval, data), partial(model.predict, data), lambda: model + model
    for use in (model.summary, model.to_dict, model.to_sql, model.explain, model.anova, *on_rows):
        with contextlib.suppress(PlumbfitError):
            use()


def test_formulas(cars, tmp_path):
    rng, fitted, cars = random.Random(0), 0, cars[:40]
    for _ in range(5 * ROUNDS):
        formula = f"{'price' if rng.random() < 0.8 else expression(rng, 1)} ~ {expression(rng, 3)}"
        print(repr(formula))
        with quietly(ANY_WARNING), contextlib.suppress(PlumbfitError):
            model = fit(formula, cars)
            exercise(model, cars)
            model.save(tmp_path / "m.json", moments=True)
            fitted += 1
        if (tmp_path / "m.json").exists():
            assert load(tmp_path / "m.json").terms == model.terms
            (tmp_path / "m.json").unlink()
    assert fitted > ROUNDS / 10


def mutate(rng, node):
    key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
    if isinstance(node[key], dict | list) and node[key] and rng.random() < 0.85:
        mutate(rng, node[key])
    elif rng.random() < 0.2:
        del node[key]
    else:
        node[key] = rng.choice(VALUES)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_model_files(cars, tmp_path, path):
    rng, refused, cars = random.Random(0), 0, cars[:9]
    for _ in range(ROUNDS):
        content = json.loads(path.read_text())
        heading = {name: content.pop(name) for name in ("format", "version", "checksum")}
        mutate(rng, content)
        (tmp_path / "m.json").write_text(
            json.dumps(content | heading | {"checksum": checksum(content)})
        )
        try:
            model = load(tmp_path / "m.json")
        except PlumbfitError:
            refused += 1
            continue
        with quietly(ANY_WARNING):
            exercise(model, cars)
    assert 0 < refused < ROUNDS


def test_text_files(tmp_path):
    rng, fitted = random.Random(0), 0
    for _ in range(ROUNDS):
        data = bytearray(
            b"\n".join(CARS.read_bytes().split(b"\n")[: rng.choice([1, 2, 12])]) + b"\n"
        )
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.choice([0, 1, 9])] = rng.choice(
                [b'"', b",", b";", b"\n", b"\r", b"\0", b"\xff", b"\x81", b" ", b"-", b"9" * 400]
            )
        (tmp_path / "data.csv").write_bytes(data)
        print(data)
        with quietly(ANY_WARNING), contextlib.suppress(PlumbfitError):
            fitted += fit("price ~ age + make + sold", tmp_path / "data.csv").n > 0
    assert fitted > ROUNDS / 30
