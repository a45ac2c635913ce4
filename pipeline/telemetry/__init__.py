"""A node's counters and status report, and the diagnosis of its bottleneck."""
