"""A new small model, with a token for each symbol of a test-bed."""

import math
import tempfile
from pathlib import Path
from typing import Annotated

import jax
from jax.sharding import Mesh
from pydantic import Field, PositiveInt

from dlm_jax import storage
from dlm_jax.checkpoints import families
from dlm_jax.checkpoints.convert import write_network
from dlm_jax.checkpoints.model import Description
from dlm_jax.checkpoints.usage import Usage
from dlm_jax.errors import UserError
from dlm_jax.models import devices
from dlm_jax.models.config import ModelConfig
from dlm_jax.models.network import Network, weight_specs
from dlm_jax.storage import Json
from dlm_jax.training.denoiser.data.arithmetic import ArithmeticData
from dlm_jax.training.denoiser.data.nae_sat import NaeSatData
from dlm_jax.training.denoiser.data.sudoku import SudokuData
from dlm_jax.training.denoiser.data.text import TextData
from dlm_jax.training.denoiser.data.word_problems import WordProblemData
from dlm_jax.training.denoiser.data.zebra import ZebraData
from dlm_jax.training.denoiser.objective import DenoiserConfig
from dlm_jax.validation import Section

TEST_BEDS = ("sudoku", "zebra", "nae_sat", "arithmetic", "word_problems", "text")
TestBed = SudokuData | ZebraData | NaeSatData | ArithmeticData | WordProblemData | TextData


class Shape(Section):
    width: PositiveInt
    layers: PositiveInt
    heads: PositiveInt
    mlp_width: PositiveInt
    kv_heads: PositiveInt | None = None
    """Fewer than `heads` gives grouped heads, as in Dream."""
    qkv_bias: bool = False
    shifted: bool = False
    """Let each output predict the next position, as in Dream."""
    causal: bool = False
    """Learn the next token instead, as a baseline."""
    rope_theta: Annotated[float, Field(ge=1)] | None = None
    learned_positions: bool = False
    position_groups: tuple[tuple[int, ...], ...] = ()
    """Ways to group the positions, for each of which the heads learn an attention bias."""


class FromScratchConfig(DenoiserConfig):
    model: Shape
    sudoku: SudokuData | None = None
    zebra: ZebraData | None = None
    nae_sat: NaeSatData | None = None
    arithmetic: ArithmeticData = ArithmeticData()
    word_problems: WordProblemData | None = None
    text: TextData | None = None

    @property
    def test_bed(self) -> TestBed:
        """The section that `train` names, such as `sudoku` for "sudoku_denoiser"."""
        name = self.train.removesuffix("_denoiser")
        bed: TestBed | None = getattr(self, name)
        if bed is None or self.model_fields_set & set(TEST_BEDS) - {name}:
            raise UserError(f"{self.train} needs the section {name}, and no other test-bed's.")
        return bed


class FromScratch:
    def __init__(self, shape: Shape, data: TestBed, block_length: int = 0) -> None:
        self.data, self.length, self._vocabulary = data, data.length, data.vocabulary
        self.corpus = data.corpus
        if shape.width % shape.heads:
            raise UserError(f"model.width must be a multiple of model.heads, {shape.heads}.")
        if self._vocabulary.causal not in (None, shape.causal):
            raise UserError(f"This layout and order need model.causal={not shape.causal}. Set it.")
        sizes: Json = shape.model_dump() | {"kv_heads": shape.kv_heads or shape.heads}
        sizes["shifted"] = shape.shifted or shape.causal
        self.model = ModelConfig(
            **sizes,
            head_size=shape.width // shape.heads,
            vocab_size=self._vocabulary.size,
            max_length=data.length,
            token_places=self._vocabulary.places,
            mask_id=self._vocabulary.mask_id,
            end_ids=self._vocabulary.end_ids,
        )
        self.model = Usage().trained_in_blocks(block_length).applied_to(self.model)
        self.model.check()

    @property
    def layer_weights(self) -> int:
        specs = weight_specs(self.model)["layers"].values()
        return self.model.layers * sum(math.prod(spec.shape) for spec in specs)

    def describe(self) -> Description:
        """The model as it will be saved, before it is trained."""
        with tempfile.TemporaryDirectory() as name:
            self._vocabulary.write(folder := Path(name))
            storage.write_json(folder / "config.json", families.native_settings(self.model))
            return Description(folder)

    def start(self, mesh: Mesh, seed: int) -> tuple[Network, Json]:
        device = devices.choose(mesh, self.model, "float32")
        return Network.random(self.model, device, jax.random.key(seed)), self.data.fingerprints()

    def save(self, folder: Path, network: Network) -> None:
        write_network(folder, network, self._vocabulary.write, families.native_settings(self.model))
