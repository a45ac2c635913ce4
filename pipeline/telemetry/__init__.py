"""What a node knows about itself, and what that means."""
