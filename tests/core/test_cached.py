from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from skautkc._cached import cached


class Meeting:
    def __init__(self, barrier):
        self.barrier, self.n_calls = barrier, 0

    @cached
    def place(self):
        self.n_calls += 1
        return self.barrier.wait(timeout=10)


def test_it_is_computed_once():
    meeting = Meeting(Barrier(1))
    assert (meeting.place, meeting.place, meeting.n_calls) == (0, 0, 1)


def test_no_lock_is_held_that_a_fork_could_inherit():
    barrier = Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        places = pool.map(lambda _: Meeting(barrier).place, range(2))
        assert sorted(places) == [0, 1]
