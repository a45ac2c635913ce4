from hypothesis import given
from hypothesis import strategies as st

from pipeline.flow.quarantine import CrashHistory, Quarantine


@given(st.integers(0, 999))
def test_quarantine_blames_the_culprit_alone(culprit):
    history, ids = CrashHistory(), [str(n) for n in range(1000)]
    for _ in range(20):
        quarantine = Quarantine(history.crashes_by_id() or {}, until=1)
        if blamed := [id_ for id_ in ids if quarantine.is_culprit(id_)]:
            break
        quarantine.add((id_, None) for id_ in ids)
        while history.crashes_by_id() is not None:
            suspects = [id_ for id_, _ in quarantine.next_suspects(barriers=2)]
            history.suspect(suspects)
            if str(culprit) in suspects:
                break
            assert (
                not quarantine.count_barriers(1)
                and not quarantine.next_suspects(2)
                and quarantine.count_barriers(1)
            )
        history.crashed(worked_for=0, in_outage=False)
    assert (blamed, history.crashes) == ([str(culprit)], 6)


def test_restarts_back_off_and_a_calm_spell_is_remembered():
    history = CrashHistory()
    delays = [history.crashed(0, in_outage=False) for _ in range(7)]
    assert delays == [0.1, 0.2, 0.4, 0.8, 1.6, 3, 3]
    history.suspect(["stuck"])
    history.crashed(0, in_outage=True)
    assert history.crashes_by_id() == {}
    assert history.crashed(60, in_outage=False) == 0.1 and history.crashes_by_id() is None
