"""Fetching the next item on another thread."""

import pytest

from plumbfit import set_threads
from plumbfit.core.parallel.threads import ahead


@pytest.fixture(params=[1, 2], autouse=True)
def threads(request):
    set_threads(request.param)
    yield
    set_threads(None)


def test_items_come_in_order_and_then_the_error():
    def items():
        yield from range(5)
        raise OSError("cut short")

    found = []
    with pytest.raises(OSError, match="cut short"):
        found.extend(ahead(items()))
    assert found == [0, 1, 2, 3, 4]


def test_stopping_early_closes_the_source():
    closed = []

    def items():
        try:
            yield from range(99)
        finally:
            closed.append(True)

    fetching = ahead(source := items())
    assert next(fetching) == 0
    fetching.close()
    assert closed == [True]
    assert list(source) == []
