"""All that knows Hookdeck Outpost: its settings, tables, records in Redis and health route."""
