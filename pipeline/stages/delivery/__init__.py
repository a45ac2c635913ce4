"""A delivery process sends events to the sinks, many at once, and reports each outcome."""
