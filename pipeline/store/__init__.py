"""The log store, where entries are saved. Each type of store has a folder."""
