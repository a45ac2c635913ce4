"""The faults. Each is a function of the world, and ends by itself or when the world heals."""

from functools import partial

from tests.simulation.scheduler import Trap

# A trap waits for a step with one of these words, so that it springs in real work, not in a poll.
_STEPS = {
    "batcher": ["read", "renew", "take", "save", "send", ""],
    "shard": ["judge", "check_order", "send", ""],
    "delivery": ["request", "send"],
    "collector": ["settle", "send", ""],
    "source": ["relay", "collect", "ack", ""],
}
_REPLIES = {
    "batcher": ["read", "renew", "take", "take_over", ""],
    "shard": ["judge", "check_order", ""],
    "collector": ["settle", ""],
    "source": ["relay", "collect"],
}


def _any_node(world):
    return world.random.choice(world.nodes)


def _any_stage(world, roles):
    stages = [stage for node in world.nodes if node.is_running for stage in node.living(*roles)]
    return world.random.choice(stages) if stages else None


def _at_some_step(world, action):
    """Calls `action` with a stage, when that is just before or after some I/O."""
    if stage := _any_stage(world, _STEPS):
        word = world.random.choice(_STEPS[stage.role])
        stage.trap = Trap(word, world.random.randint(1, 6), partial(action, stage))


def _pause(world):
    return world.random.choice([0.3, 2, 6, 12])


def kill_stage(world):
    _at_some_step(world, lambda stage: stage.group.note_exit(stage, SystemExit()))


def stall_stage(world):
    _at_some_step(world, lambda stage: stage.stall(_pause(world)))


def kill_node(world):
    def kill(stage):
        stage.node.kill()
        world.scheduler.after(_pause(world), stage.node.start)

    _at_some_step(world, kill)


def stall_node(world):
    _at_some_step(world, lambda stage: stage.node.stall(_pause(world)))


def restart_node(world):
    node = _any_node(world)
    if node.is_running:
        node.stop(then=partial(world.scheduler.after, _pause(world), node.start))


def reload(world):
    node = _any_node(world)
    if node.is_running:
        node.reload(world.scenario.settings(world.nodes.index(node)))


def lose_reply(world):
    if stage := _any_stage(world, _REPLIES):
        word = world.random.choice(_REPLIES[stage.role])
        stage.broker.loses_reply_to = Trap(word, world.random.randint(1, 3), None)


def redis_down(world):
    if world.redis.is_healthy:
        world.redis.down_until = world.scheduler.now + _pause(world)


def redis_frozen(world):
    if world.redis.is_healthy:
        world.redis.frozen_until = world.scheduler.now + _pause(world)


def failover(world):
    """The replica falls behind, and is then promoted, with a clock of its own."""
    redis = world.redis

    def promote():
        redis.fail_over()
        redis.down_until = world.scheduler.now + world.random.choice([0, 0.5, 4])
        redis.clock_offset = world.random.uniform(-2, 2)

    if redis.is_healthy:
        redis.lag()
        world.scheduler.after(world.random.choice([0.05, 0.5, 2.5]), promote)


def bad_store(world):
    world.store.misbehave(world.random.choice(world.store.MODES), _pause(world))


def bad_sink(world):
    sink = world.random.choice(list(world.sinks.values()))
    sink.misbehave(world.random.choice(sink.MODES), _pause(world))


def clock_jump(world):
    _any_node(world).clock.unix_offset += world.random.choice([-5, 3600])


def queue_cuts_off(world):
    if world.queue.consumers:
        world.random.choice(world.queue.consumers).cut_off()


FAULTS = {
    fault.__name__: fault
    for fault in (
        *(kill_stage, stall_stage, kill_node, stall_node, restart_node, reload, lose_reply),
        *(redis_down, redis_frozen, failover, bad_store, bad_sink, clock_jump, queue_cuts_off),
    )
}
