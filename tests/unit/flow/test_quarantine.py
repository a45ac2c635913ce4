from hypothesis import given
from hypothesis import strategies as st

from pipeline.flow.quarantine import CrashHistory, Quarantine

IDS = [str(n) for n in range(1000)]


def run_stages(history, pending, crashes_on):
    """One life of the stages. Returns the entries that got through, and those that were blamed."""
    through = []
    if history.suspicions() is None:
        if not any(map(crashes_on, pending)):
            return pending, []
    else:
        quarantine = Quarantine(history.suspicions(), until=1)
        blamed = [id_ for id_ in pending if quarantine.is_culprit(id_)]
        for id_ in pending:
            if id_ not in blamed:
                quarantine.add(id_, None)
        for now in (0, 1):
            while suspects := [id_ for id_, _ in quarantine.next_suspects(now)]:
                history.suspect(suspects)
                assert history.next_to_try() == 0
                if any(map(crashes_on, suspects)):
                    history.crashed(worked_for=now * 10, in_outage=False)
                    return through, blamed
                assert not quarantine.next_suspects(now)
                quarantine.clear_suspects()
                through += suspects
        return through, blamed
    history.crashed(worked_for=0, in_outage=False)
    return [], []


def play(history, pending, crashes_on, lives):
    blamed = []
    for _ in range(lives):
        through, more = run_stages(history, pending, crashes_on)
        gone = {*through, *more}
        pending = [id_ for id_ in pending if id_ not in gone]
        blamed = blamed + more
    return pending, blamed


@given(st.sampled_from(IDS))
def test_the_culprit_alone_is_blamed(culprit):
    history = CrashHistory()
    assert play(history, IDS, culprit.__eq__, 8) == ([], [culprit])
    assert history.crashes in (6, 7)


def test_a_culprit_with_nothing_behind_it_is_blamed_once_another_entry_comes():
    history = CrashHistory()
    assert play(history, ["bad"], "bad".__eq__, 20) == (["bad"], [])
    assert history.is_looping(up_for=12)
    assert play(history, ["bad", "new"], "bad".__eq__, 3) == ([], ["bad"])
    assert not history.is_looping(up_for=6)


def test_stages_that_die_whatever_they_are_given_blame_nothing():
    history = CrashHistory()
    assert play(history, IDS[:40], lambda _: True, 300) == (IDS[:40], [])
    assert play(history, IDS[:40], lambda _: False, 1) == ([], [])


def test_restarts_back_off_and_a_calm_spell_is_remembered():
    history = CrashHistory()
    delays = [history.crashed(0, in_outage=False) for _ in range(7)]
    assert delays == [0.1, 0.2, 0.4, 0.8, 1.6, 3, 3]
    history.suspect(["stuck"])
    history.next_to_try()
    history.crashed(0, in_outage=True)
    assert history.suspicions() == {}
    assert history.crashed(60, in_outage=False) == 0.1 and history.suspicions() is None


def test_batchers_try_their_suspects_one_at_a_time_so_a_crash_counts_against_no_others():
    history = CrashHistory()
    history.crashed(0, in_outage=False)
    for batcher, name in enumerate(["fine", "stuck", "bad", "waiting"]):
        history.suspect([name], batcher)
    assert [history.next_to_try(), history.next_to_try()] == [0, None]
    history.suspect([], 0)
    assert [history.next_to_try(), history.next_to_try(stuck=[1])] == [1, 2]
    history.crashed(0, in_outage=False)
    assert list(history.suspicions()) == ["bad"]
