from functools import partial
from threading import Barrier, Event

import numpy as np
import pytest

from spatialising._runtime.threads import once, parallel_add, parallel_map, threads

# Their sums depend on the order in which they are taken.
TERMS = np.random.default_rng(0).lognormal(0, 5, (40, 3, 50)).astype(np.float32)


def test_terms_are_added_in_order_though_later_jobs_are_ready_first():
    total, ready = np.zeros((3, 50), np.float32), [Event() for _ in TERMS]

    def job(i):
        if i % 2 == 0:
            assert ready[i + 1].wait(60)
        ready[i].set()
        return zip(total, TERMS[i], strict=True)

    with threads(4):
        parallel_add(partial(job, i) for i in range(len(TERMS)))
    np.testing.assert_array_equal(total, sum(TERMS))
    assert not np.array_equal(total, sum(TERMS[::-1]))


@pytest.mark.parametrize("failing", [(0, 0), (7, 1), (39, 2)])
def test_a_job_that_fails_leaves_no_other_waiting(failing):
    total = np.zeros((3, 50), np.float32)

    def job(i):
        for k in range(3):
            if (i, k) == failing:
                raise OSError("unreadable")
            yield total[k], TERMS[i, k]

    with pytest.raises(OSError, match="unreadable"), threads(4):
        parallel_add(partial(job, i) for i in range(len(TERMS)))


def test_threads_that_ask_together_share_one_result():
    made, together = once(lambda: np.sort(TERMS.repeat(100))), Barrier(4)
    with threads(4):
        results = parallel_map(lambda _: (together.wait(60), made())[1], range(4))
    assert all(result is results[0] for result in results)
