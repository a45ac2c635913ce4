"""What every process of a node has: its life, its sockets, its log and its folder."""
