"""The ledger: each destination's streak, and each entry's verdict."""
