"""The sizes past which input is refused. docs/data.md lists them for users."""

from numbers import Integral

from tkgrl._utils.errors import UserError, quoted

ROWS = 50_000_000
ENTITIES = 5_000_000
RELATIONS = 50_000
TYPES = 1_000  # Of entities.
STEPS = 100_000_000
LINE_CHARACTERS = 100_000
QUERIES = 100_000  # In a watchlist.
TOP = 100_000
PATHS = 1_000
BEAM = 10_000
HOPS = 8
SNAPSHOTS = 100
ROLLOUT = 1_000
SEEDS = 1_000
TRIALS = 100_000
WORKERS = 256
CRITIC_ANSWERS = 256
ACTIONS = 10_000
FEATURES = 128  # Numbers for each action.
ENTITY_NUMBERS = 4_096
WIDTH = 1_024
SHAPING_STEPS = 2_000
ACTION_SLOTS = 20_000_000  # Environments times their actions.
FEATURES_A_SLOT = 6  # So many take the memory of one action.
SCORES = 1_000_000_000  # Queries times entities, in one array.


def check_count(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise UserError(f"{name} must be a whole number from {low:,} to {high:,}, not {quoted(value)}.")
