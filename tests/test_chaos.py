from chaos import survive
from support import ONE_ACTOR


def test_killed_parts_are_replaced_and_a_killed_run_resumes_to_the_same_bits(tmp_path):
    said = survive(["kill_actor", "kill_evaluator", "kill_own_redis", "kill_learner"], 1, tmp_path, **ONE_ACTOR)

    assert "Starting it anew, since actor" in said
    assert "Starting it anew, since the evaluator" in said
    assert "Going on from the checkpoint" in said
    assert "Resuming from the checkpoint" in said


def test_a_shared_redis_and_a_slow_actor_do_not_change_the_bits(tmp_path):
    said = survive(["cut_write", "deliver_twice", "slow_actor", "restart_redis_empty"], 2, tmp_path)

    assert said.count("Going on from the checkpoint") == 1
