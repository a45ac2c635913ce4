"""logmq's own HTTP client. It writes straight to keep-alive sockets, at under half curl's cost."""
