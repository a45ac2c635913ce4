"""Redis as logmq's broker. Each step is one Lua script; docs/formats.md lists the keys."""
