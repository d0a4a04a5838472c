from hypothesis import given
from hypothesis import strategies as st
from support import tiny

from pixelfleet.common import seeding
from pixelfleet.common.schedule import Schedule, crosses_mark


def test_worked_example():
    schedule = Schedule(tiny(actors=2, envs_per_actor=1, chunk_steps=5, random_steps=15, updates_per_step=0.5, lag=2))

    assert [list(schedule.updates_of(round_)) for round_ in range(4)] == [
        [],
        [1, 2],
        [3, 4, 5, 6, 7],
        [8, 9, 10, 11, 12],
    ]
    assert [schedule.version_for(round_) for round_ in range(5)] == [0, 0, 0, 1, 2]


@given(st.integers(1, 7), st.integers(1, 30), st.integers(0, 200), st.integers(0, 400), st.integers(1, 5))
def test_updates_follow_the_ratio_without_gap_or_drift(actors, chunk_steps, random_steps, percent, n_step):
    settings = {"actors": actors, "chunk_steps": chunk_steps, "random_steps": random_steps, "n_step": n_step}
    schedule = Schedule(tiny(envs_per_actor=1, updates_per_step=percent / 100, **settings))

    updates = [update for round_ in range(20) for update in schedule.updates_of(round_)]

    assert updates == list(range(1, percent * max(0, 20 * actors * chunk_steps - random_steps) // 100 + 1))
    assert not any(schedule.updates_of(round_) for round_ in range(20) if (round_ + 1) * chunk_steps < n_step)


def test_ddpg_noise_falls_in_a_line_and_stays():
    schedule = Schedule(tiny("drqv2", task="cartpole_swingup"))

    assert [round(schedule.noise_scale(steps), 6) for steps in (0, 50_000, 100_000, 10**7)] == [1, 0.55, 0.1, 0.1]


def test_a_mark_belongs_to_the_round_that_reaches_it():
    assert [crosses_mark(before, before + 40, 100) for before in (0, 59, 60, 99, 100)] == [
        False,
        False,
        True,
        True,
        False,
    ]


def test_each_part_of_a_seed_matters():
    names = [
        (1, "a", 0, 0),
        (2, "a", 0, 0),
        (1, "b", 0, 0),
        (1, "a", 1, 0),
        (1, "a", 0, 1),
        (1, "a", 1, 11),
        (1, "a", 11, 1),
    ]

    assert len({seeding.derive(*name) for name in names}) == len(names)
