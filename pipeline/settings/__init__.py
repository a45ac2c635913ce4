"""The settings: their schema, and how they are loaded, checked, shown and reloaded."""
