"""logmq's processes and its command line: thin loops around the rules in `pipeline`."""
