import numpy as np
import polars as pl

import plumbfit


def test_names_that_hold_nan_keep_their_spelling():
    finance, noise, y = np.random.default_rng(0).normal(size=(3, 60))
    columns = {"finance": finance, "maintenance": finance + noise / 9, "y": y}
    data = pl.DataFrame(columns | {"tenant": np.arange(60) % 5})
    text = plumbfit.fit("y ~ 1 | tenant | maintenance ~ finance", data).summary()
    assert "Absorbed tenant (5 levels)" in text
    assert "with the instruments finance\nFirst stage for maintenance: F" in text
