"""The log store: a writer for the batcher and a reader for commands, in a folder for each type."""
