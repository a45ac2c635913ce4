"""`logmq demo`: a real node, made-up traffic, and a local sink."""
