from pipeline.flow import NEVER
from pipeline.flow.relay import Held, Relay


def relayed(count):
    relay = Relay()
    relay.add([Held(n, b"xx") for n in range(count)], 0)
    relay.note_relayed([f"id{message.tag}" for message in relay.next_chunk(0)])
    return relay


def tags(messages):
    return [message.tag for message in messages]


def settle(relay, now=0, overdue_at=-NEVER, can_reject=True, **receipts):
    return tuple(map(tags, relay.settle(receipts, now, overdue_at, can_reject=can_reject)))


def test_a_message_is_held_until_its_receipt_says_ack_or_reject():
    relay = relayed(4)
    assert settle(relay, id0="ack", id1="reject", id2="again", x="ack") == ([0], [1])
    assert (relay.count, relay.bytes) == (2, 4)
    assert settle(relay, id0="ack", id2="ack") == ([], [])


def test_nothing_is_rejected_once_the_dead_letter_queue_is_gone():
    relay = relayed(1)
    assert settle(relay, can_reject=False, id0="reject") == ([], [])
    assert tags(relay.next_chunk(1)) == [0]


def test_a_message_that_could_not_be_rejected_is_added_again_and_then_acked():
    relay = relayed(1)
    _, rejects = relay.settle({"id0": "reject"}, 0, -NEVER, can_reject=True)
    relay.add(rejects, 1)
    relay.note_relayed(["id1" for _ in relay.next_chunk(1)])
    assert settle(relay, id1="ack") == ([0], []) and (relay.count, relay.bytes) == (0, 0)


def test_each_further_working_copy_waits_longer():
    relay = relayed(1)
    now = 0
    waits = []
    for _ in range(6):
        settle(relay, now, id0="again")
        assert not relay.next_chunk(now)
        waits.append(relay.due_at() - now)
        now = relay.due_at()
        assert tags(relay.next_chunk(now)) == [0]
        relay.note_relayed(["id0"])
    assert waits == [0.25, 0.5, 1, 2, 4, 4] and relay.due_at() == NEVER


def test_a_copy_that_came_to_nothing_waits_for_room_and_is_never_acked_as_overdue():
    relay = relayed(1)
    assert settle(relay, overdue_at=9, id0="redo") == ([], []) and not relay.overdue(9)
    assert not relay.next_chunk(99)
    relay.note_room()
    assert tags(relay.next_chunk(99)) == [0]


def test_an_overdue_message_is_acked_once_and_still_made_good():
    relay = relayed(3)
    assert relay.overdue(0) == [] and relay.overdue(1) == ["id0", "id1", "id2"]
    assert tags(relay.ack_early(["id0", "id1"])) == [0, 1] and relay.overdue(1) == ["id2"]
    assert settle(relay, overdue_at=1, id0="ack", id2="again") == ([2], []) and not relay.count
    relay.note_lost(["id1"])
    assert tags(relay.next_chunk(0)) == [1]
    relay.note_relayed(["new"])
    assert settle(relay, new="reject") == ([], []) and not relay.count


def test_one_lost_copy_has_all_looked_for_at_once_and_goes_before_newer_messages():
    relay = relayed(100)
    relay.add([Held("newer", b"")], 0)
    assert tags(relay.next_chunk(0)) == ["newer"]
    assert relay.to_check(0) == [f"id{n}" for n in range(20)] and not relay.to_check(0)
    relay.note_lost(["id3"])
    assert len(relay.to_check(0)) == 99 and tags(relay.next_chunk(0)) == [3, "newer"]


def test_a_chunk_is_bounded_and_stays_the_same_until_it_is_relayed():
    relay = Relay()
    relay.add([Held(n, bytes(3 * 2**20)) for n in range(3)], 0)
    assert tags(relay.next_chunk(0)) == tags(relay.next_chunk(0)) == [0, 1]
    relay.note_relayed(["id0", "id1"])
    assert tags(relay.next_chunk(0)) == [2]
    relay.add([Held(3, b"")], 0)
    assert tags(relay.next_chunk(0)) == [2]


def test_a_receipt_may_come_before_the_id_of_its_copy():
    relay = Relay()
    relay.add([Held(0, b"")], 0)
    relay.next_chunk(0)
    assert settle(relay, id0="ack") == ([], [])
    relay.note_relayed(["id0"])
    assert settle(relay) == ([0], [])
