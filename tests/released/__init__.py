"""State that each release wrote, in a folder named for its commit. Every later one must open it."""
