"""Settings: their shape, where they come from, what makes them valid, and how they are shown."""
