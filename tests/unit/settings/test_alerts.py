import pytest

from pipeline.alerts.rules import Rulebook
from pipeline.alerts.settings import AlertSettings, Override
from pipeline.errors import SettingsError
from pipeline.settings.load import load


def alerts(tmp_path, text):
    (file := tmp_path / "logmq.toml").write_text(text)
    return load(file, {}).alerts


def test_a_rule_may_set_every_key_that_is_about_one_destination():
    keys = {key for key in AlertSettings.__struct_fields__ if not key.startswith("widespread_")}
    keys.remove("rules")
    assert {*Override.__struct_fields__} == keys | {"tenants", "destinations"}


def test_only_the_first_rule_that_matches_counts_and_zero_is_a_value():
    rules = Override(("big_*",), ("pay",), consecutive_failures=0), Override(auto_disable=False)
    book = Rulebook(AlertSettings(7, auto_disable=True, rules=rules))
    found = [book.rules_for(*ids) for ids in [("big_1", "pay"), ("big_1", "x"), ("a", "pay")]]
    assert [(r.max, r.auto_disable) for r in found] == [(0, True), (7, False), (7, False)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "[[alerts.rules]]\ntenant = ['a']",
            "rules.0..tenant is not a setting; did you mean tenants",
        ),
        ("[[alerts.rules]]\ntenants = 'a'", "rules.0..tenants: expected `array`"),
        ("[[alerts.rules]]\nexhausted_scope = 'a'", "exhausted_scope: expected one of event, dest"),
        ("[[alerts.rules]]\nfailing_for = '3d'", "failing_for: .* give a number of seconds"),
        ("[[alerts.rules]]\nrules = []", "rules.0..rules is not a setting"),
        ("[[alerts.rules]]\nwidespread_percent = 0", "it belongs under .alerts."),
        ("[alerts.rules]\ntenants = ['a']", r"write each rule as ..alerts.rules"),
        ("[alerts]\nfailure_rate = 101", "failure_rate: .* percent"),
        ("[alerts]\nfailure_rate = nan", "failure_rate"),
        ("[alerts]\nrate_window = 0", "rate_window"),
    ],
)
def test_a_bad_rule_is_refused_by_name(tmp_path, text, said):
    with pytest.raises(SettingsError, match=said):
        alerts(tmp_path, text)


def test_rules_that_cannot_do_what_was_meant_are_warned_of():
    rules = Override(("a", "b")), Override(("b",), ("x",)), Override(("c,d",)), Override(())
    said = list(AlertSettings(rules=rules).warnings())
    assert [line[:15] for line in said] == [f"alerts.rules[{n}]" for n in (1, 2, 3)]


def test_the_digest_is_equal_only_for_equal_rules():
    assert AlertSettings().digest() == AlertSettings().digest()
    assert AlertSettings().digest() != AlertSettings(failing_for=1).digest()
