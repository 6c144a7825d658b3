import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from looktwice.core.cache import Cache

STUCK = 60  # Seconds after which a wait counts as endless.


@pytest.mark.parametrize("fails", [False, True])
def test_only_those_who_want_an_entry_wait_while_it_is_made(fails):
    cache, old, first, second = Cache(limit=100), np.zeros(1), np.ones(1), np.ones(1)
    cache.get("old", lambda: old)
    started, may_end = threading.Event(), threading.Event()

    def make_slowly():
        started.set()
        may_end.wait()
        if fails:
            raise OSError
        return first

    with ThreadPoolExecutor(3) as pool:
        try:
            maker = pool.submit(cache.get, "new", make_slowly)
            started.wait()
            waiter = pool.submit(cache.get, "new", lambda: second)
            assert pool.submit(cache.get, "old", None).result(STUCK) is old
            assert pool.submit(cache.get, "other", lambda: old).result(STUCK) is old
            assert "new" not in cache and not waiter.done()
        finally:
            may_end.set()
        assert bool(maker.exception()) == fails
        assert waiter.result() is (second if fails else first)
