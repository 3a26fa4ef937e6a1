"""How a setting is declared, and the settings that every agent has.

Forms, sliders, `--set`, config files, validation and the reference page all read these declarations.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, get_args, get_origin

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, PlainSerializer, TypeAdapter, ValidationError

from rlviz.core.config.footprint import WEIGHT_BYTES, Part, Sizes, computed
from rlviz.core.config.layer_types import Layer, Observed, Shape, default_layers, describe_layer_error, is_picture
from rlviz.core.errors import RlvizError, suggestion, unknown

Auto = Literal["auto"]
if TYPE_CHECKING:  # An agent's settings have been through `resolved`, so it never sees "auto" in these.
    IntOrAuto = int
    FloatOrAuto = float
    BoolOrAuto = bool
else:
    IntOrAuto, FloatOrAuto, BoolOrAuto = int | Auto, float | Auto, bool | Auto
AUTO: Any = "auto"
MOST_STEPS = 10**12
KINDS = {kind.__name__: kind for kind in (int, float, bool, str, list)}
Kind = Annotated[type, BeforeValidator(KINDS.get), PlainSerializer(lambda kind: kind.__name__)]
"""A setting's Python type, which a run's log stores by name."""


@dataclass(frozen=True)
class Param:
    """A setting's metadata besides its type and default: its help text, its range and how it is shown."""

    help: str
    low: int | float | None = None
    high: int | float | None = None
    live: bool = False
    """Whether it can change after the run has started."""
    slider: tuple[float, float] | None = None
    """The useful part of the range, for the live settings that get a slider on every page."""
    log: bool = False
    auto: tuple[Any, ...] | None = None
    """The values of "auto" by kind of observation: (usual, images), or (usual, images, continuous vectors)."""
    with_heads: Any = None
    with_reals: Any = None
    """The value of "auto", if it differs, where each dimension of the action has a head, or is a real number."""
    before: Any = None
    """The value to assume for a run that was stored before this setting existed. None means the default."""
    built_in: tuple[str, ...] = ()
    """For a setting that may name a user's function, as FILE.py:FUNCTION: the names that it takes besides."""
    per_dimension: bool = False
    """Whether a number may also be a list, with one for each dimension of the action."""

    def auto_for(self, observed: Observed) -> Any:
        assert self.auto
        if self.with_heads is not None and observed.has_heads:
            return self.with_heads
        if self.with_reals is not None and observed.has_real_actions:
            return self.with_reals
        kind = 1 if is_picture(observed.shape) else 2 if observed.has_continuous_observations else 0
        return self.auto[kind if kind < len(self.auto) else 0]


@dataclass(frozen=True)
class Declaration:
    """Everything that is declared about one setting, from which forms and error messages are built."""

    name: str
    param: Param
    kind: Kind
    words: tuple[str, ...]
    """The choices, or for a number the words that it also takes, such as "auto"."""
    default: Any

    @property
    def when_absent(self) -> Any:
        return self.default if self.param.before is None else self.param.before

    @property
    def accepts(self) -> str:
        if self.kind is bool:
            return " or ".join(["true", "false", *self.words])
        if self.param.built_in:
            return f"one of {', '.join(self.words)}, or FILE.py:FUNCTION"
        if self.kind is str:
            return "one of " + ", ".join(self.words) if self.words else "text"
        bounds = f"from {self.param.low:,} to {self.param.high:,}" if self.param.low is not None else ""
        if self.kind is list:
            return f"a list of whole numbers {bounds}" if bounds else "a list"
        number = "a whole number" if self.kind is int else "a number"
        lists = ["a list with one for each dimension"] * self.param.per_dimension
        return " or ".join([f"{number} {bounds}", *lists, *self.words])

    def names_function(self, value: Any) -> bool:
        """Whether a value of this setting is a user's function, and not one of the built-in names."""
        return bool(self.param.built_in) and isinstance(value, str) and ":" in value

    def admits(self, value: Any) -> bool:
        """Whether a value of the right type is in range."""
        if isinstance(value, str):
            return value in self.words or not self.words or self.names_function(value)
        if self.param.low is None or self.param.high is None:
            return True
        numbers = value if isinstance(value, list) else [value]
        return all(self.param.low <= number <= self.param.high for number in numbers)

    def check(self, value: Any) -> Any:
        """Validate a user's value and convert it to this setting's type. The error says what the setting accepts."""
        if isinstance(value, str) and value in self.words:
            return value
        is_list = self.kind is list or (self.param.per_dimension and isinstance(value, list))
        kind = list[int] if is_list and self.param.low is not None else self.kind
        with suppress(ValidationError):
            checked: Any = TypeAdapter(kind).validate_python(value)
            if self.admits(checked) and (kind is bool or not isinstance(value, bool)):
                return checked
        raise self.refuse(value)

    def refuse(self, value: Any) -> RlvizError:
        hint = suggestion(value, self.words) if self.kind is str else ""
        return RlvizError(f"{self.name} must be {self.accepts}, not {value!r}.{hint}")


def live_changes(
    declared: Mapping[str, Declaration], current: Mapping[str, Any], values: Mapping[str, Any]
) -> dict[str, Any]:
    """Validate a user's changes to the settings of a started run, and return them converted to the settings' types."""
    for name, value in values.items():
        if name not in declared and name not in current:
            raise unknown("setting", name, {*declared, *current})
        if not (name in declared and declared[name].param.live) and not np.array_equal(value, current[name]):
            raise RlvizError(f"{name} cannot change once a run has started. Start a new run with it.")
    return {name: one.check(values[name]) for name, one in declared.items() if name in values}


class Settings(BaseModel):
    """The settings that every agent has. A subclass may redeclare one without a `Param` to change its default."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    interventions: ClassVar[tuple[str, ...]] = ()
    """The agent's methods that a user may call on a live run. Each call is logged as a change."""
    from_rule: ClassVar[dict[str, Any]] = {}
    """The defaults that differ in a run that starts from a user's rule, `imitate_steps` among them."""

    learning_rate: Annotated[
        float, Param("The optimiser's step size.", 0, 10, live=True, slider=(1e-6, 1e-1), log=True)
    ] = 1e-3
    gamma: Annotated[float, Param("The discount factor γ: the weight of a reward one step later.", 0, 1, live=True)] = (
        0.99
    )
    optimizer: Annotated[
        Literal["adam", "rmsprop", "sgd"], Param("The optimiser that updates the network's weights.")
    ] = "adam"
    hidden: Annotated[
        list[int], Param("Widths of the hidden dense layers. For images, convolutions come before them.", 1, 65_536)
    ] = [64, 64]
    layers: Annotated[list[Layer], Param("The network, layer by layer. If given, it replaces hidden.")] = []
    standardize: Annotated[bool, Param("Scale each numeric feature to mean 0 and standard deviation 1.")] = True
    standardize_pixels: Annotated[
        bool,
        Param("Subtract the mean image, so that a static background drops out. It needs standardize.", before=False),
    ] = True
    layer_norm: Annotated[
        bool, Param("Apply layer normalisation to each hidden dense layer, before its ReLU.", before=False)
    ] = False
    convolutions: Annotated[
        Literal["small", "nature"],
        Param(
            "The CNN for images: two layers as in Mnih et al. 2013 (small), or three as in 2015 (nature).",
            before="nature",
        ),
    ] = "small"
    clip_method: Annotated[
        Literal["global_norm", "norm", "value", "none"],
        Param(
            "Clip gradients by their total norm (global_norm), by each tensor's norm (norm), element by element "
            "(value), or not at all.",
            live=True,
        ),
    ] = "global_norm"
    clip_value: Annotated[
        float, Param("The limit that gradients are clipped to.", 1e-9, 10**9, live=True, log=True)
    ] = 10.0
    frozen: Annotated[list[str], Param("Names of the network's modules whose weights are not trained.", live=True)] = []
    max_episode_steps: Annotated[
        int | Auto, Param("Truncate episodes at this length; auto keeps the environment's own limit.", 1, MOST_STEPS)
    ] = "auto"
    num_envs: Annotated[int, Param("Copies of the environment that step together.", 1, 256)] = 1
    env_processes: Annotated[
        int | Auto,
        Param(
            "Processes that step the num_envs copies, counting the run's own; auto adds more only if the environment "
            "is slow.",
            1,
            256,
        ),
    ] = "auto"
    action_bins: Annotated[
        int | list[int] | Auto,
        Param(
            "How many values each dimension of a continuous action is cut into: one number, or a list with one for "
            "each dimension. With auto, pg gives real numbers, DQN takes 9 and NEC takes 5.",
            2,
            1024,
            per_dimension=True,
        ),
    ] = "auto"
    imitate_steps: Annotated[
        int,
        Param(
            "In a run that starts from a rule or imitates another run, the step at which the agent leaves its teacher "
            "for good and goes on from reward.",
            0,
            MOST_STEPS,
            live=True,
        ),
    ] = 0
    eval_every: Annotated[int, Param("Steps between greedy evaluations; 0 is off.", 0, MOST_STEPS, live=True)] = 2_000
    eval_episodes: Annotated[int, Param("Episodes in each greedy evaluation.", 1, 1_000, live=True)] = 3
    eval_share: Annotated[
        float | Auto,
        Param(
            "The most evaluation steps allowed per training step; auto is 0.1 on a slow environment.",
            1e-6,
            10**6,
            live=True,
        ),
    ] = "auto"
    final_episodes: Annotated[
        int | Auto, Param("Episodes in the final evaluation; auto is up to 100, and 0 is off.", 0, 100_000, live=True)
    ] = "auto"
    eval_env: Annotated[
        Literal["auto", "training"],
        Param(
            "Where to evaluate: auto uses a second copy of the environment if it behaves like the first, and training "
            "never makes a copy."
        ),
    ] = "auto"
    checkpoint_every: Annotated[
        int, Param("Steps between the checkpoints that a fork can start from; 0 is off.", 0, MOST_STEPS, live=True)
    ] = 5_000
    checkpoint_budget: Annotated[
        int,
        Param(
            "Megabytes of disk for checkpoints, beyond which they are thinned out. The newest one's stored frames do "
            "not count.",
            1,
            10**7,
            live=True,
        ),
    ] = 2_000
    record: Annotated[
        Literal["full", "episodes"], Param("Record every signal and snapshot (full), or only episodes and evaluations.")
    ] = "full"
    watch_modules: Annotated[
        str, Param("Glob patterns, such as body.* head, for the modules whose histograms are recorded.", live=True)
    ] = "*"
    threads: Annotated[int, Param("CPU threads for PyTorch. With 1, parallel runs do not slow each other.", 1, 256)] = 1

    @classmethod
    @cache
    def declarations(cls) -> dict[str, Declaration]:
        found = {}
        for name, field in cls.model_fields.items():
            inherited = (base.model_fields.get(name) for base in cls.__mro__ if issubclass(base, Settings))
            param = next(m for f in inherited if f for m in f.metadata if isinstance(m, Param))
            kind, words = _kind_and_words(field.annotation)
            found[name] = Declaration(name, param, kind, words or param.built_in, field.default)
        return found

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Build settings from a user's values and the defaults. The error names the first invalid value."""
        declared = cls.declarations()
        for name, value in values.items():
            if name not in declared:
                raise unknown("setting", name, declared)
            if isinstance(value, bool) and declared[name].kind is not bool:
                raise declared[name].refuse(value)
        try:
            settings = cls.model_validate(values)
        except ValidationError as error:
            first = error.errors()[0]
            name = str(first["loc"][0])
            if name == "layers" and len(first["loc"]) > 1:
                raise RlvizError(describe_layer_error(first)) from None
            raise declared[name].refuse(values[name]) from None
        for name in values:
            if not declared[name].admits(getattr(settings, name)):
                raise declared[name].refuse(values[name])
        return settings

    def resolved(self, observed: Observed) -> Self:
        """Return a copy in which each "auto" that depends on the environment's spaces is replaced by its value."""
        autos = {name: one.param for name, one in self.declarations().items() if getattr(self, name) == AUTO}
        return self.model_copy(update={name: one.auto_for(observed) for name, one in autos.items() if one.auto})

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with these values. Changing a setting that is not live is an error."""
        current = self.model_dump()
        return self.parse(current | live_changes(self.declarations(), current, values))

    def seed_repeats(self) -> int:
        """How many training episodes in a row start from the same seed."""
        return 1

    def scheduled(self, step: int) -> dict[str, float]:
        """The value at this step of each setting that can follow a schedule."""
        return {}

    def unused(self) -> dict[str, str]:
        """The live settings that can have no effect in this run, each with the reason.

        A change to one of them is refused, it gets no slider, and the doctor does not suggest it.
        """
        return {} if self.imitate_steps else {"imitate_steps": "it has no teacher"}

    def layers_for(self, shape: Shape) -> list[Layer]:
        """The layers of the network's body, for an input of this shape."""
        return self.layers or default_layers(shape, self.hidden, self.convolutions, layer_norm=self.layer_norm)

    def footprint(self, sizes: Sizes) -> list[Part]:
        """Estimate the RAM that a run needs by its last step, as a list of parts."""
        return [computed(WEIGHT_BYTES * (sizes.weights + sizes.width * sizes.actions))]


def _kind_and_words(annotation: Any) -> tuple[type, tuple[str, ...]]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return str, arguments
    if origin is None or origin is list:
        return origin or annotation, ()
    number, *_, words = arguments
    return number, get_args(words)
