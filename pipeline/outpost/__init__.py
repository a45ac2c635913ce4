"""Everything that is specific to Hookdeck Outpost: its settings, tables, keys and health route."""
