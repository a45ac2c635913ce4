"""A fault that falls within the opening of a SQLite file."""

from pipeline.common.migrations import Schema


def remove_while_opening(monkeypatch, path):
    """Once, as the last step of the next opening."""
    migrate = Schema.migrate

    def migrate_and_remove(schema, db):
        migrate(schema, db)
        path.unlink()
        monkeypatch.setattr(Schema, "migrate", migrate)

    monkeypatch.setattr(Schema, "migrate", migrate_and_remove)
