from pipeline.flow.replicas import PATIENCE, Replicas


def test_a_replica_that_has_left_is_awaited_once():
    replicas = Replicas()
    assert replicas.needed(online=2) == 2 and not replicas.are_awaited(2, now=0)
    assert replicas.needed(online=1) == 2 and replicas.are_awaited(1, now=10)
    assert replicas.are_awaited(1, now=10 + PATIENCE - 0.1)
    assert not replicas.are_awaited(1, now=10 + PATIENCE)
    assert replicas.needed(online=1) == 1 and not replicas.are_awaited(1, now=20)
    assert replicas.needed(online=0) == 1 and replicas.are_awaited(0, now=21)


def test_a_silent_replica_is_awaited_again_only_after_it_has_confirmed():
    replicas = Replicas()
    turns = [(0, 0), (0, PATIENCE), (0, 100), (1, 101), (0, 102)]
    awaited = [replicas.needed(online=1) and replicas.are_awaited(*turn) for turn in turns]
    assert awaited == [True, False, False, False, True]
