"""The seeded chaos run. One seed picks the settings, the traffic and the faults."""
