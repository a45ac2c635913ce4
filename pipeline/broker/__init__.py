"""Redis as logmq's broker. Each step is one Lua script, and docs/formats.md lists the keys."""
