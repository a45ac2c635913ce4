"""The read API, for a portal's back end."""
