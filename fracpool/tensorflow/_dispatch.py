"""Run a step on our kernels, without ever putting them in a graph.

A graph holds only TensorFlow's ops, in a function that names the step as its `api_implements`.
This process has a second function of that name, which calls the kernels. TensorFlow's optimizer
swaps it in just before the graph runs. So a graph can be frozen, converted, saved, compiled or
sent elsewhere at any time after it was traced.
"""

import functools
import hashlib
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import tensorflow as tf

from ._placement import kernels_can_run
from ._tensors import view


@dataclass(frozen=True)
class Step:
    """Two ways to one result. Both take the options and then the inputs, and capture no tensor."""

    ours: Callable[..., tf.Tensor | None]  # takes arrays, and may decline with None
    stock: Callable[..., tf.Tensor]
    options: Hashable
    dtype: tf.DType | None = None  # of the result, unless it is the first input's

    def __call__(self, *inputs: tf.Tensor) -> tf.Tensor:
        """The caller supplies the gradient."""
        stock = functools.partial(self.stock, self.options)
        if not kernels_can_run(inputs[0]):
            return stock(*inputs)
        if tf.executing_eagerly():
            result = self.ours(self.options, *map(view, inputs))
            return stock(*inputs) if result is None else result
        specs = tuple(tf.TensorSpec([None] * each.shape.rank, each.dtype) for each in inputs)
        attributes = {"api_implements": _registered(self, specs).name}

        @tf.function(autograph=False, experimental_attributes=attributes)
        def pool(*inputs: tf.Tensor) -> tf.Tensor:
            return stock(*inputs)

        return pool(*inputs)


class _Registered(NamedTuple):
    name: str
    function: Any  # keeps its callback and its branches alive


@functools.cache
def _registered(step: Step, specs: tuple[tf.TensorSpec, ...]) -> _Registered:
    """Give the runtime a function that tries our kernels on inputs of any size."""
    dtype = step.dtype or specs[0].dtype

    def attempt(*inputs: tf.Tensor) -> tuple[tf.Tensor, bool]:
        result = step.ours(step.options, *map(view, inputs))
        return (tf.zeros((), dtype), False) if result is None else (result, True)

    @tf.function(autograph=False)
    def kernels(*inputs: tf.Tensor) -> tf.Tensor:
        # `numpy_function` would copy every input, which takes longer than pooling it.
        result, is_done = tf.py_function(attempt, inputs, [dtype, tf.bool])
        return tf.cond(is_done, lambda: result, lambda: step.stock(step.options, *inputs))

    # The same in every process, because `Dataset.snapshot` knows a pipeline by its graph.
    identity = repr((step.ours.__qualname__, step.options, dtype, specs))
    name = f"fracpool_{hashlib.sha256(identity.encode()).hexdigest()[:32]}"
    holder = tf.compat.v1.GraphDef()
    definition = holder.library.function.add()
    with tf.init_scope():
        definition.CopyFrom(kernels.get_concrete_function(*specs).function_def)
        definition.signature.name += "_for_cpu"
        definition.attr["api_implements"].s = name.encode()
        definition.attr["api_preferred_device"].s = b"CPU"
        # Any call of Python counts as state, with which an iterator cannot be checkpointed.
        definition.signature.is_stateful = False
        tf.graph_util.import_graph_def(holder)
    return _Registered(name, kernels)
