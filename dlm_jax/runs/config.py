"""The keys of a run's config."""

import itertools
import json
from typing import Any, Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from dlm_jax.checkpoints.model import Model
from dlm_jax.errors import UserError, require_integer
from dlm_jax.models.quantization import Quantize
from dlm_jax.storage import Json
from dlm_jax.tasks.code import sandbox
from dlm_jax.tasks.data.source import Source, Wording
from dlm_jax.tasks.user_functions import OwnTask, name_of
from dlm_jax.validation import Dtype


class RunConfig(OwnTask):
    task: str = ""
    """The task. A row may name its own, and this key then selects rows."""
    model: str
    """A hub id, a folder, a shipped model, a name in `models`, or in Python a loaded model."""
    rows: tuple[Json, ...]
    """Each is a `method` with its settings, and optionally `task`, `model`, `rule`, `protocol`,
    `protocol_changes`, `training_seeds`, `published` (titles mapped to percentages) and
    `published_speed`."""
    data: str = ""
    """A file, a folder of publishers' files or a hub data set; by default the task's own."""
    limit: NonNegativeInt = 0
    """Use only this many first examples; 0 for all."""
    seed: NonNegativeInt = 0
    """The seed of the sampling noise."""
    batch_size: NonNegativeInt = 0
    """How many rows are decoded at once over all devices; 0 for 16 on each data shard."""
    mesh: Any = (-1, 1)
    """The `(data, model)` sizes. -1 takes the devices that are left."""
    dtype: Dtype = "float32"
    quantize: Quantize = ""
    """`int8` holds the matrices of the models that decode in 8 bits."""
    max_length: NonNegativeInt = 0
    """The longest text that `model` may read; 0 for the checkpoint's own limit."""
    settings: Json = {}
    """Settings for every row whose method takes them. A row's own win, and `None` unsets one."""
    thresholds: Any = ()
    """The levels of the `threshold` rows that give none."""
    methods: tuple[str, ...] = ()
    """Run only these methods' rows."""
    protocol: str = ""
    """How the task is prompted and graded; by default its first protocol."""
    protocol_changes: Json = {}
    """Fields of the protocol to change."""
    wording: Wording = "published"
    """Whether a paper's protocol uses its `published` instruction, or `ours`."""
    fields: Json = {}
    """Our name for a column of `data`, mapped to yours."""
    split: Literal["test", "validation", "train"] = "test"
    seeds: tuple[NonNegativeInt, ...] = ()
    """Decode every example under each of these, in place of `seed`."""
    validation: NonNegativeInt = 0
    """Also decode this many validation examples, at most `limit`, to choose settings on."""
    validation_data: str = ""
    """Where those come from; by default the task's own."""
    reference: str = ""
    """The method that the other rows are compared with."""
    judge: str = ""
    """The causal model that gives samples their perplexity."""
    training_data: str = ""
    """The data of the run's own trainings, where they name none."""
    models: Json = {}
    """Names mapped to the configs of denoisers that the run trains first."""
    policies: Json = {}
    """The same for policies."""
    adapters: Json = {}
    """The same for adapters: alignments, `distill` and `grpo`."""
    templates: Json = {}
    """Names that the setting `template` may use, mapped to texts or to functions of an example."""
    break_even: bool = False
    """Also measure what each policy adds to the time of a step."""
    plot_order: bool = False
    """Also plot each row's mean order of commits against position."""
    allow_code: bool = False
    """Run the model's programs, to grade them."""
    code_seconds: PositiveInt = sandbox.SECONDS
    """The time limit of each program."""
    title: str = ""
    """Shown above the table."""
    note: str = ""
    """Shown below the table."""
    names: dict[str, str] = {}
    """Methods mapped to the names that the plots and the LaTeX show for them. Such a name may hold
    mathematics between \\( and \\)."""
    _loaded: dict[str, Model] = {}

    @classmethod
    def of(cls, config: Json) -> Self:
        """A key that is set to None has its default."""
        if "train" in config:
            raise UserError("This is a training config. Use `dlm train` for it.")
        loaded: dict[str, Model] = {}

        def named(model: Any) -> Any:
            if isinstance(model, tuple):
                return tuple(map(named, model))
            if not isinstance(model, Model):
                return model
            names = (model.name + f" ({number})" * (number > 1) for number in itertools.count(1))
            return next(name for name in names if loaded.setdefault(name, model) is model)

        def with_names(section: Any) -> Any:
            has_model = isinstance(section, dict) and "model" in section
            return section | {"model": named(section["model"])} if has_model else section

        values = with_names({key: value for key, value in config.items() if value is not None})
        values["settings"] = with_names(values.get("settings", {}))
        if isinstance(values.get("rows"), tuple | list):
            values["rows"] = tuple(map(with_names, values["rows"]))
        if model := next(iter(loaded.values()), None):
            values |= {"dtype": model.dtype, "mesh": model.network.mesh.devices.shape}
            values["quantize"] = model.network.quantize
        parsed = cls.parse(values)
        parsed._loaded = loaded
        return parsed

    @property
    def loaded(self) -> dict[str, Model]:
        """The models that were given as objects, by the names that stand for them."""
        return self._loaded

    @property
    def holds_objects(self) -> bool:
        """Whether `as_stored` leaves out something that is needed to run it again."""
        has_functions = any(map(callable, self.templates.values()))
        return bool(self.loaded) or has_functions or any("rule" in row for row in self.rows)

    def as_stored(self) -> Json:
        """The config as JSON. A function or any other object appears as its name."""
        rows = [of | {"rule": name_of(of["rule"])} if "rule" in of else of for of in self.rows]
        text = json.dumps(vars(self) | {"rows": rows}, default=name_of, sort_keys=True)
        stored: Json = json.loads(text)
        return stored

    def with_seeded_trainings(self) -> Self:
        """Add a copy of each of the run's own trainings for each training seed of its rows."""
        seeds = {seed for row in self.rows for seed in training_seeds_of(row)}
        own = self.policies | self.adapters

        def seeded(training: Json, seed: int) -> Json:
            built_on = {key: training.get(key) for key in ("adapter", "start")}
            names = {key: seeded_name(of, seed) for key, of in built_on.items() if str(of) in own}
            return training | names | {"seed": seed}

        def with_copies(section: Json) -> Json:
            copies = {
                seeded_name(name, seed): seeded(training, seed)
                for name, training in section.items()
                for seed in seeds
                if isinstance(training, dict)
            }
            return copies | section

        sections = ("models", "policies", "adapters")
        return self.model_copy(update={key: with_copies(getattr(self, key)) for key in sections})

    @model_validator(mode="after")
    def _test_data_stay_apart(self) -> Self:
        for key in ("model", "rows"):
            if not getattr(self, key):
                raise UserError(f"The config needs a value for {key}.")
        if self.training_data and self.training_data == self.data:
            raise UserError("training_data is the test data. Give a file of other examples.")
        if self.validation_data and not self.validation:
            raise UserError("validation_data needs --config.validation=N, the examples to use.")
        if self.validation_data == self.data and not Source(self.data).is_published:
            raise UserError("validation_data is the test data. Give a file of other examples.")
        return self


def training_seeds_of(row: Json) -> list[int]:
    if not isinstance(seeds := row.get("training_seeds", ()), tuple | list):
        raise UserError(f"training_seeds is a tuple, such as (0, 1, 2), not {seeds!r}.")
    return sorted({require_integer("A training seed", seed, least=0) for seed in seeds})


def seeded_name(name: Any, seed: int | None) -> Any:
    """Name what was trained under that seed."""
    return name if seed is None else f"{name}_seed{seed}"
