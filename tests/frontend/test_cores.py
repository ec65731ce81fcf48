"""Work shared among threads."""

import pytest

from jaxstat.frontend.cores import on_cores


@pytest.mark.parametrize("n_threads", [0, 1, 4])
def test_results_keep_their_order_even_when_nested(n_threads):
    def total(n):
        return sum(on_cores(abs, range(n), n_threads))

    assert on_cores(total, range(50), n_threads) == [n * (n - 1) // 2 for n in range(50)]


def test_an_error_stops_every_thread():
    started = []

    def fail(item):
        started.append(item)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        on_cores(fail, range(100), 4)
    assert len(started) <= 4
