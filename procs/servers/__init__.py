"""The processes that listen on a port. Each runs only if its address is set."""
