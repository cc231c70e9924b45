"""The layers. They choose the cells, and a backend pools over them."""

from typing import Any, ClassVar

import keras

import fracpool

from .._bridge.cells import even_widths, random_boundaries, ratios_of
from .._bridge.spec import Fractional, Kind, PoolSpec
from .._check.sequences import cell_count
from .._check.values import flag, integer, shown
from .._types import Ratios
from . import _backends

_FORMATS = {"channels_last": "NHWC", "channels_first": "NCHW"}
_SEED2 = 1  # with two zeros the cells would not be fixed


class _FractionalPooling2D(keras.layers.Layer):
    _kind: ClassVar[Kind]

    def __init__(
        self,
        pooling_ratio: Ratios,
        *,
        pseudo_random: bool = False,
        overlapping: bool = False,
        deterministic: bool = False,
        seed: int | None = None,
        data_format: str | None = None,
        always_random: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        ratios = ratios_of(pooling_ratio)
        if isinstance(ratios, tuple) and len(ratios) != 2:
            raise ValueError(f"pooling_ratio must be one number or two, got {shown(pooling_ratio)}")
        self.pooling_ratio = ratios if isinstance(ratios, tuple) else (ratios, ratios)
        self.pseudo_random = flag("pseudo_random", pseudo_random)
        self.overlapping = flag("overlapping", overlapping)
        self.deterministic = flag("deterministic", deterministic)
        self.always_random = flag("always_random", always_random)
        if self.always_random and self.deterministic:
            raise ValueError("always_random and deterministic exclude each other; give only one")
        self.data_format = keras.config.image_data_format() if data_format is None else data_format
        if self.data_format not in list(_FORMATS):
            raise ValueError(f"data_format must be in {list(_FORMATS)}, got {shown(data_format)}")
        self.seed = None if seed is None else integer("seed", seed, None, None) % 2**31
        # Not drawn, or a model that is built anew and given its weights would predict otherwise.
        self._fixed_seed = self.seed or 0
        if not self.deterministic:
            self.seed_generator = keras.random.SeedGenerator(self.seed)
        self.input_spec = keras.InputSpec(ndim=4)
        self.built = True

    @property
    def _pool(self) -> PoolSpec:
        return PoolSpec(self._kind, Fractional(self.overlapping), _FORMATS[self.data_format])

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        sizes = zip(self._pool.axes, self.pooling_ratio, strict=True)
        counts = [
            None if input_shape[a] is None else cell_count(input_shape[a], r) for a, r in sizes
        ]
        return self._pool.resized(input_shape, counts)

    def call(self, inputs: Any, training: bool = False) -> Any:
        x, pool = inputs, self._pool
        if not keras.backend.is_float_dtype(x.dtype):
            x = keras.ops.cast(x, self.compute_dtype)
        is_random = self.always_random or (training and not self.deterministic)
        if is_random and _backends.is_recomputing():
            raise RuntimeError(
                f"{self.name} is being recomputed for a backward pass, and other cells would make "
                "the gradient wrong; keep it out of the rematerialized part of the model, or give "
                "it deterministic=True"
            )
        sizes = [x.shape[axis] for axis in pool.axes]
        if None in sizes:
            cells = self._cells_of_unknown_size(x, is_random)
        else:
            cells = self._cells([int(size) for size in sizes], is_random)
        return _backends.over_cells(pool, x, cells, self.pooling_ratio)

    def _cells(self, sizes: list[int], is_random: bool) -> list[Any]:
        counts = list(map(cell_count, sizes, self.pooling_ratio))
        if is_random:
            return [
                self._shuffled(widths, len(widths)) for widths in map(even_widths, sizes, counts)
            ]
        draw = _backends.untraced(fracpool.pooling_sequences)
        fixed = draw(
            sizes, counts, pseudo_random=self.pseudo_random, seed=self._fixed_seed, seed2=_SEED2
        )
        return [keras.ops.convert_to_tensor(boundaries, "int32") for boundaries in fixed]

    def _cells_of_unknown_size(self, x: Any, is_random: bool) -> list[Any]:
        """Only TensorFlow traces such input. Its op has the cells of `pooling_sequences`."""
        from ..tensorflow import _cells

        images = keras.ops.moveaxis(x[:1, :1], 1, -1) if self.data_format == "channels_first" else x
        ratios, seeds = tuple(self.pooling_ratio), (self._fixed_seed, _SEED2)
        fixed = _cells.seeded(images, ratios, self.pseudo_random, seeds)
        if not is_random:
            return fixed
        cells = []
        for boundaries in fixed:
            count = keras.ops.shape(boundaries)[0] - 1
            steps = keras.ops.cumsum(keras.ops.ones_like(boundaries)) - 1
            cells.append(self._shuffled(keras.ops.diff(steps * boundaries[-1] // steps[-1]), count))
        return cells

    def _shuffled(self, widths: Any, count: Any) -> Any:
        uniform = keras.random.uniform((count,), dtype="float32", seed=self.seed_generator)
        return random_boundaries(keras.ops, widths, uniform, self.pseudo_random)

    def get_config(self) -> dict[str, Any]:
        names = "pseudo_random", "overlapping", "deterministic", "always_random", "seed"
        options = {name: getattr(self, name) for name in (*names, "data_format")}
        return {**super().get_config(), "pooling_ratio": tuple(self.pooling_ratio), **options}


@keras.saving.register_keras_serializable("fracpool")
class FractionalAvgPooling2D(_FractionalPooling2D):
    """Average images over a grid of cells, which is new in each training step and fixed otherwise.

    Parameters
    ----------
    pooling_ratio : float or pair of float
        Input size over output size, at least 1: for both axes, or for height and width.
    pseudo_random : bool, optional
        Spread the larger cells evenly from a random phase, instead of shuffling them.
    overlapping : bool, optional
        Each cell also takes the first row and column of the next.
    deterministic : bool, optional
        Use the fixed cells in training too.
    seed : int, optional
        Without one, training follows ``keras.utils.set_random_seed``, and inference uses 0.
    data_format : {"channels_last", "channels_first"}, optional
        By default ``keras.config.image_data_format()``.
    always_random : bool, optional
        Draw new cells in inference too, to average the predictions of several passes.
    """

    _kind = "avg"


@keras.saving.register_keras_serializable("fracpool")
class FractionalMaxPooling2D(_FractionalPooling2D):
    """Take the largest value in each cell of `FractionalAvgPooling2D`, with its arguments."""

    _kind = "max"
