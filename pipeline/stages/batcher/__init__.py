"""The batcher reads as far as the window allows, saves in batches, and hands them to the shards."""
