"""The manual's steps on a booted Debian. `make test-systemd` runs them; CI does not."""
