"""An adaptive concurrency limit for each sink. "Pacing" in docs/flow-control.md gives an overview.

Start with rule.py, which applies the lower of two limits: one that follows the sink's refusals
(refusals.py, helped by noise.py), and one that follows its latency (queueing.py).
"""
