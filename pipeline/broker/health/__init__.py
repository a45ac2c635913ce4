"""Each destination's health: its streak, its alerts, and whether it is disabled or silenced."""
