from pipeline.flow import NEVER
from pipeline.flow.relay import Held, Relay


def relayed(count):
    relay = Relay()
    relay.add([Held(n, b"xx") for n in range(count)])
    relay.note_relayed([f"id{message.tag}" for message in relay.next_chunk(0)])
    return relay


def tags(messages):
    return [message.tag for message in messages]


def test_a_message_is_held_until_its_receipt_says_ack_or_reject():
    relay = relayed(4)
    acks, rejects = relay.settle({"id0": "ack", "id1": "reject", "id2": "again", "x": "ack"}, 0)
    assert (tags(acks), tags(rejects), relay.count, relay.bytes) == ([0], [1], 2, 4)
    assert relay.settle({"id0": "ack", "id2": "ack"}, 0) == ([], [])


def test_each_further_working_copy_waits_longer():
    relay, now, waits = relayed(1), 0, []
    for _ in range(6):
        relay.settle({"id0": "again"}, now)
        assert not relay.next_chunk(now)
        waits.append(relay.due_at() - now)
        now = relay.due_at()
        assert tags(relay.next_chunk(now)) == [0]
        relay.note_relayed(["id0"])
    assert waits == [0.25, 0.5, 1, 2, 4, 4] and relay.due_at() == NEVER


def test_one_lost_copy_has_all_looked_for_at_once():
    relay = relayed(100)
    assert relay.to_audit(0) == [f"id{n}" for n in range(20)] and not relay.to_audit(0)
    relay.note_lost(["id3"])
    assert len(relay.to_audit(0)) == 99 and tags(relay.next_chunk(0)) == [3]


def test_a_chunk_is_bounded_and_stays_next_until_it_is_relayed():
    relay = Relay()
    relay.add([Held(n, bytes(3 * 2**20)) for n in range(3)])
    assert tags(relay.next_chunk(0)) == tags(relay.next_chunk(0)) == [0, 1]
