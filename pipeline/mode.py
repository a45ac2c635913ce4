"""What depends on whether logmq runs by itself or in place of Outpost's log service.

`Settings.mode` is the only place that chooses. All other code asks the mode for what it needs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from pipeline.alerts.settings import AlertSettings
from pipeline.store.interface import Store
from pipeline.store.sqlite.store import SqliteStore
from pipeline.store.types import store_at

# The Redis client is slow to import, and not every command needs it.
if TYPE_CHECKING:
    from pipeline.broker.connection import Broker
    from pipeline.broker.health.destinations import Destinations
    from pipeline.broker.health.judge import Judge

OUTPOST_VARIABLE = "LOGMQ_OUTPOST__ENABLED"


@dataclass(frozen=True, kw_only=True)
class Mode:
    """logmq running by itself. `OutpostMode` overrides what differs under --outpost."""

    # Whether parsing accepts any text as an id or a status.
    is_lax: ClassVar[bool] = False
    # The top-level settings that a reload cannot change in this mode, beside `state_dir`.
    fixed_settings: ClassVar[tuple[str, ...]] = ()

    state_dir: str
    store_url: str
    store_ca_file: str
    alerts: AlertSettings
    ordered_sinks: Sequence[str]

    @property
    def store(self) -> Store:
        if self.store_url:
            return store_at(self.store_url, self.store_ca_file)
        return SqliteStore.in_state_dir(self.state_dir)

    @property
    def health_address(self) -> str:
        """The address of the mode's own health route, or empty if it has none."""
        return ""

    def check(self) -> None:
        """Raises SettingsError if the settings do not suit the mode."""

    def open_judge(self, broker: "Broker") -> "Judge":
        from pipeline.broker.health.judge import Judge

        return Judge(broker, self.alerts, self.ordered_sinks)

    def open_destinations(self, broker: "Broker") -> "Destinations":
        from pipeline.broker.health.destinations import Destinations

        return Destinations(broker, self.alerts)

    def extra_redis_commands(self, broker: "Broker") -> str:
        """Returns the commands that the mode needs beyond `pipeline.broker.server.NEEDED`."""
        return ""

    # `store copy` uses the next two methods.

    def store_to_copy(self) -> Store:
        return self.store

    def normalize_store_url(self, url: str, env: Mapping[str, str]) -> str:
        """Returns a URL from the command line in the form that `store.url` takes."""
        return url

    # A command uses the remaining methods to find its node's settings.

    def find_config_file(self, env: Mapping[str, str]) -> str | None:
        """Returns the path of the mode's own settings file, if it reads one."""
        return None

    def is_config_file_named(self, env: Mapping[str, str]) -> bool:
        """Returns whether the environment names the mode's own settings file."""
        return False

    def variables(self, config_file: str | None) -> dict[str, str]:
        """Returns the variables that make `load` choose this mode, and read `config_file`."""
        return {}

    def agrees_with(self, env: Mapping[str, str]) -> bool:
        """Returns False if the environment asks for another mode."""
        return env.get(OUTPOST_VARIABLE) != "true"
