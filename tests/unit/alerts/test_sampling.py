from pipeline.alerts.rules import Widespread
from pipeline.alerts.sampling import Sampler
from pipeline.entry.parsing import parse
from tests.support.entries import make, rounds, to_bytes


def parsed(entries):
    return [parse(to_bytes(entry), taken_ms=2**42) for entry in entries]


def new_sampler():
    return Sampler(Widespread(percent=75, tenants=8, max_ms=3_600_000), partition_count=4)


def test_a_healthy_partition_reports_few_signs_and_suspects_no_one():
    sampler = new_sampler()
    entries = [
        make(n, "success" if n % 11 else "failed", tenant=f"t{n % 500}", ms=n // 10)
        for n in range(5000)
    ]
    assert not any(sampler.add(parsed(entries[n : n + 1000])) for n in range(0, 5000, 1000))
    assert 20 <= len(sampler.take()) <= 6 * 20 and sampler.take() == []


def test_an_outage_inside_one_batch_shows_in_its_signs():
    sampler = new_sampler()
    assert len(sampler.add(parsed(rounds("SSFSS", 100)))) == 100
    results = [has_failed for _, _, has_failed in sorted(set(sampler.take()), key=lambda s: s[1])]
    assert "F" * 18 in "".join("SF"[each] for each in results) and not any(results[-20:])


def test_a_failure_is_a_sign_only_if_its_destination_worked_lately():
    sampler = new_sampler()
    entries = parsed([make(to, to=to, ms=4_000_000) for to in ("new", "dead", "lately")])
    keys = sampler.to_look_up(entries)
    now_ms = entries[0].order_ns // 10**6
    sampler.note_looked_up(keys, {"acme\tdead": now_ms - 3_600_001, "acme\tlately": now_ms - 5})
    assert len(keys) == 3 and sampler.to_look_up(entries) == []
    assert (sampler.add(entries[:2]), sampler.add(entries[2:])) == (set(), {"acme"})
    assert set(sampler.take()) == {("acme\tlately", now_ms, True)}
