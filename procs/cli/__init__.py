"""The `logmq` command: one module for each subcommand."""
