"""The processes that an entry passes through, in order: batcher, shard, delivery, collector."""
