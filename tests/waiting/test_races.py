"""A short sample of `tools/soak --only deadlines`."""

from tests.racing import soak


def assert_no_faults(counts, faults):
    assert faults == dict.fromkeys(faults, 0)
    (races, *_), outcomes = counts.values()
    assert races == sum(outcomes) > 0


def test_an_answer_or_a_signal_and_its_deadline_count_once_between_them(folder, sql_place):
    assert_no_faults(*soak(sql_place, kills=2))


def test_they_do_on_temporal(folder, database, temporal):
    assert_no_faults(*soak(database, kills=2, temporal=temporal.address))
