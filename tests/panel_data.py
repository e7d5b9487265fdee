"""Synthetic panels, and their fits by indicator columns in plain NumPy."""

import numpy as np
import polars as pl


def panel(seed=0, workers=60, firms=8, parts=1, years=5):
    """Unbalanced, in no order, with at least three rows a worker. No firm spans two parts."""
    rng = np.random.default_rng(seed)
    worker = np.repeat(np.arange(workers), rng.integers(3, years + 1, workers))
    year = np.concatenate([rng.permutation(years)[:k] for k in np.bincount(worker)])
    rows = len(worker)
    firm = rng.integers(firms, size=rows) + firms * (worker % parts)
    effects = rng.normal(size=workers)[worker] + rng.normal(size=firms * parts)[firm] + 0.3 * year
    x, u, z, z2, shared = np.round(rng.normal(size=(5, rows)) * 1024) / 1024
    x += np.round(effects * 64) / 128
    d = z + 0.5 * z2 + shared + x / 2
    y = np.round((2 * x - u + d / 2 + shared + effects + rng.normal(size=rows)) * 1024) / 1024
    columns = {"y": y, "x": x, "u": u, "d": d, "z": z, "z2": z2, "w": rng.uniform(0.2, 5, rows)}
    columns |= {"worker": worker, "firm": firm, "year": year, "town": worker // 4}
    columns |= {"kind": rng.choice(["a", "b", "c"], rows)}
    return pl.DataFrame(columns)[rng.permutation(rows)]


def formula(effects, terms="x + u"):
    return f"y ~ {terms} | {' + '.join(effects)}"


def batches(data, size=40):
    return list(data.iter_slices(size))


def indicators(data, effects):
    """Columns that span the effects, or the ones if there are none."""
    keys = [data.select(pl.struct(e.split(":")).rank("dense")).to_numpy()[:, 0] for e in effects]
    columns = np.hstack([np.ones((len(data), 1)), *(np.eye(k.max())[k - 1] for k in keys)])
    vectors, values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, values > 1e-9]


class Textbook:
    """Least squares or, with instruments, two-stage least squares. The terms come first."""

    def __init__(self, data, terms, effects=(), weights=None, instruments=None):
        self.root = np.sqrt(data[weights].to_numpy()) if weights else np.ones(len(data))
        D, self.k, self.n = indicators(data, effects), len(terms), len(data)
        self.X = self.fitted = np.hstack([data[terms].to_numpy(), D]) * self.root[:, None]
        self.y = data["y"].to_numpy() * self.root
        if instruments:
            self.Z = np.hstack([data[instruments].to_numpy(), D]) * self.root[:, None]
            self.fitted = self.Z @ np.linalg.lstsq(self.Z, self.X)[0]
        self.inverse = np.linalg.pinv(self.fitted)
        self.all_coef = self.inverse @ self.y
        self.e, self.df = self.y - self.X @ self.all_coef, self.n - self.X.shape[1]
        self.coef, self.residuals = self.all_coef[: self.k], self.e / self.root
        self.scores = (self.inverse * self.e)[: self.k].T
        self.leverage = np.einsum("ij,ji->i", self.fitted, self.inverse)

    @property
    def se(self):
        return np.linalg.norm(self.inverse[: self.k], axis=1) * np.sqrt(self.e @ self.e / self.df)

    def robust(self, kind):
        power = {"HC2": 0.5, "HC3": 1}.get(kind, 0)
        scores = self.scores / (1 - self.leverage[:, None]) ** power
        return scores.T @ scores * (self.n / self.df if kind == "HC1" else 1)

    def clustered(self, ids, parameters):
        sums = np.array([self.scores[ids == one].sum(axis=0) for one in np.unique(ids)])
        factor = len(sums) / (len(sums) - 1) * (self.n - 1) / (self.n - parameters)
        return factor * sums.T @ sums
