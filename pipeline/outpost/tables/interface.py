"""What Outpost's tables are as a store, in either database."""

from abc import abstractmethod

from pipeline.store.interface import Store


class OutpostStore(Store):
    """Its `open_target` also restores the rows which Outpost's own service would leave out."""

    def __init__(self, url: str, ca_file: str = "", deployment_id: str = "") -> None:
        super().__init__(url, ca_file)
        self.deployment_id = deployment_id

    @property
    def name(self) -> str:
        return f"Outpost's tables at {super().name}"

    @abstractmethod
    def exists(self) -> bool:
        """Returns whether the database has Outpost's tables, at any migration."""

    @abstractmethod
    def count_lone_events(self) -> int:
        """Counts the events that have no attempt. No entry can carry them to another store."""

    def copy_warnings(self) -> list[str]:
        count = self.count_lone_events()
        if not count:
            return []
        rows = f"{count:,} {'row' if count == 1 else 'rows'}"
        return [f"left out {rows} of `events` with no attempt; the database's own backup has those"]
