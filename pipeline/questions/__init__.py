"""Questions about what was saved, as the commands and the read API both ask them."""
