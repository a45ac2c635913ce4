"""The loops that run the stages' cores. A loop only performs what its core returns."""
