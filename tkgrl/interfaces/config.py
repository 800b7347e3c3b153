"""The settings that every forecaster has, and how a config class checks a run before it starts."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

from tkgrl._utils.arrays import Ints
from tkgrl._utils.settings import build_config, check_fields, setting
from tkgrl.data.dataset import Dataset


@dataclass(frozen=True)
class UserChoices:
    """What a user has said about the training of a run.

    Attributes:
        settings: Those that they set, by a flag, a keyword or a config file. Code stands as its name.
        code: The functions and classes that they gave as objects, by setting.
        has_critic: Whether they named a critic.
    """

    settings: Mapping[str, Any] = field(default_factory=dict)
    code: Mapping[str, Any] = field(default_factory=dict)
    has_critic: bool = False


class Suited(NamedTuple):
    """The `defaults` that suit a dataset, and `notes` that tell the user of them."""

    defaults: Mapping[str, Any]
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Config:
    """The settings that every forecaster has. Each field of a subclass becomes a flag and a config key.

    Attributes:
        seed: The seed of every random choice.
        epochs: Passes over the training facts, in each phase.
        validate_every: Epochs between validations.
        patience: Validations without a gain after which a phase stops, or 0 never to stop.
        optimiser: `adam`, the name of another class of `torch.optim`, or a `module:Class` like those.
    """

    # The settings that name code. In Python they may be given as the code itself.
    code_settings: ClassVar[tuple[str, ...]] = ("optimiser",)

    seed: int = setting(0, "seed of every random choice", 0, 2**32 - 1)
    epochs: int = setting(1, "passes over the training facts, in each phase", 0, 100_000)
    validate_every: int = setting(1, "epochs between validations; the last epoch is always validated", 1)
    patience: int = setting(3, "stop a phase after this many validations without a gain; 0 never stops", 0)
    optimiser: str = setting("adam", "or any class of torch.optim, such as sgd, or your MODULE:CLASS")

    def __post_init__(self) -> None:
        check_fields(self)

    @classmethod
    def defaults_for(cls, facts: Ints) -> dict[str, Any]:
        """Settings that suit the training `facts` better than the defaults. Given ones still win."""
        return {}

    def suited_to(self, data: Dataset, choices: UserChoices) -> Suited:
        """`defaults_for`, and any more that the training and validation facts of `data` call for."""
        return Suited(self.defaults_for(data.train))

    @classmethod
    def from_choices(cls, choices: UserChoices, defaults: Mapping[str, Any]) -> Self:
        """The config of a new run: the `choices`, what follows from them, and else any `defaults`."""
        return build_config(cls, {**defaults, **choices.settings})

    @classmethod
    def from_saved(cls, settings: Mapping[str, Any]) -> Self:
        """The config of a stored run. No code that it names is imported."""
        return build_config(cls, settings)

    @classmethod
    def class_of_flags(cls, algorithm: str | None) -> type[Self]:
        """A class with each setting that the command line takes, if it names this `algorithm`."""
        return cls

    def code_for_forecasts(self) -> dict[str, list[str]]:
        """The names of the outside code without which a trained model cannot forecast, by setting."""
        return {}

    def code_for_model(self, given: Mapping[str, Any], named: Collection[str]) -> dict[str, list[Any]]:
        """What the model itself calls: as `given`, or imported if the user has `named` that setting."""
        return {}

    def unmet_needs(self, choices: UserChoices) -> Iterator[tuple[str, str]]:
        """Each setting that has no effect beside the others, and in words what it would need to have one."""
        yield from ()

    def overruled_settings(self, has_critic: bool) -> set[str]:
        """Those that `from_choices` may have recorded otherwise than they were given."""
        return set()

    def training_notes(self, choices: UserChoices) -> Iterator[str]:
        """What the user should know of the choices that were made for them."""
        yield from ()

    def check_training(self, agent: str, choices: UserChoices, data: Dataset) -> None:
        """Refuse parts that cannot work together on `data`, and say which can."""
