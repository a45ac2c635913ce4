"""The web console: pages that the server renders, for on call and support."""
