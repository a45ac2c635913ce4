"""HTTP written straight to kept sockets, at under half of libcurl's cost for a request."""
