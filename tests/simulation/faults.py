"""The faults. Each is a function of the world, and ends by itself or when the world heals."""

from functools import partial

from tests.simulation.scheduler import Trap

# A trap waits for a step with one of these words, so that it springs in real work, not in a poll.
_STEPS = {
    "batcher": ["read", "renew", "take", "save", "send", "report", ""],
    "shard": ["judge", "check_order", "send", "pass_on", ""],
    "delivery": ["request", "send"],
    "collector": ["settle", "send", "take", "apply", ""],
    "source": ["relay", "collect", "ack", ""],
}
_REPLIES = {
    "batcher": ["read", "renew", "take", "take_over", "report", ""],
    "shard": ["judge", "check_order", "pass_on", ""],
    "collector": ["settle", "apply", "finish", ""],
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
        node.reload()


def lose_reply(world):
    if stage := _any_stage(world, _REPLIES):
        word = world.random.choice(_REPLIES[stage.role])
        stage.loses_reply_to = Trap(word, world.random.randint(1, 3), None)


def _choose_server(world):
    """Returns False while Redis has another fault."""
    if world.redis.is_healthy:
        world.redis.faulty = world.random.randrange(2) if world.scenario.has_partitions else 0
    return world.redis.is_healthy


def redis_down(world):
    if _choose_server(world):
        world.redis.down_until = world.scheduler.now + _pause(world)


def redis_frozen(world):
    if _choose_server(world):
        world.redis.frozen_until = world.scheduler.now + _pause(world)


def failover(world):
    """The replica falls behind, and is then promoted, with a clock of its own."""
    redis = world.redis

    def promote():
        redis.fail_over()
        redis.down_until = world.scheduler.now + world.random.choice([0, 0.5, 4])
        redis.clock_offsets[redis.faulty] = world.random.uniform(-2, 2)

    if _choose_server(world):
        redis.lag()
        world.scheduler.after(world.random.choice([0.05, 0.5, 2.5]), promote)


def change_partitions(world):
    """Each node is stopped, killed or only paused. The change may then be cut short at any step."""
    random = world.random
    if world.is_using_partitions:
        return world.scheduler.after(0.1, partial(change_partitions, world))

    def kill(node):
        node.kill()
        world.scheduler.after(random.choice([0.3, 2]), node.start)

    def start(node):
        node.start()
        if random.random() < 0.5:
            action = random.choice([kill, kill, lambda node: node.stall(12)])
            node.supervisor.trap = Trap("", random.randint(1, 400), partial(action, node))

    def restart_if_outdated(node):
        if node.is_running and node.settings.broker.partitions != world.partition_count:
            kill(node)

    world.partition_count = random.choice([n for n in (1, 2, 3, 4) if n != world.partition_count])
    for node in world.nodes:
        way = random.choice(
            ["stop", "kill", "kill", "pause" if node is not world.nodes[0] else "kill"]
        )
        if way == "pause":
            node.stall(12)
            world.scheduler.after(14, partial(restart_if_outdated, node))
        elif way == "stop" and node.is_ready:
            node.stop(then=partial(start, node))
        else:
            node.kill()
            world.scheduler.after(0.3, partial(start, node))
    return None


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
        change_partitions,
    )
}
