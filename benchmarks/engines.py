"""The one table of engines.

Each takes a workload, its input and a gradient, and returns the call to time,
or None if it has no such operation. A rival gets the call that its own users
would write, on its own tensor type.
"""

import functools
import itertools
import os
from collections.abc import Callable
from typing import Any

import baselines
import numpy as np
from baselines import Array
from workloads import SEEDS, Workload

import fracpool as fp

Call = Callable[[], Any] | None

# The cells that a fractional backward pass takes in turn: more than it gets calls.
DRAWS = 5000
# `torch.compile` leaves longer windows to the eager op.
INDUCTOR_TAPS = 25


def _checked_once(checked: Callable[[], Any], timed: Callable[[], Any]) -> Call:
    """The first call is the one whose result is compared with the other engines'."""
    calls = itertools.chain([checked], itertools.repeat(timed))
    return lambda: next(calls)()


def _fracpool(w: Workload, x: Array, grad: Array) -> Call:
    partial, kind = functools.partial, "avg" if "avg" in w.op else "max"
    options: dict[str, Any] = {"data_format": w.layout}
    if w.ratio:
        options["overlapping"] = w.overlapping
        forward = partial(getattr(fp, f"fractional_{kind}_pool"), x, w.ratio, **SEEDS, **options)
        if not w.op.endswith("grad"):
            return _checked_once(forward, partial(forward, seed=0, seed2=0))
        backward = partial(getattr(fp, f"fractional_{kind}_pool_grad"), **options)
        draw = partial(fp.pooling_sequences, w.shape[1:-1], w.out_sizes)
        cells = itertools.cycle([forward()[1:], *(draw() for _ in range(DRAWS))])
        return lambda: backward(x.shape if kind == "avg" else x, grad, *next(cells))
    window = (w.to,) if w.to else (w.k, w.s, w.pad)
    forward = partial(getattr(fp, f"{'adaptive_' * bool(w.to)}{kind}_pool"), x, *window, **options)
    if w.op == "max_grad":  # like PyTorch's, from the indices that the forward pass saved
        indices = forward(return_indices=True)[1]
        return partial(fp.max_pool_grad_from_indices, x.shape, grad, indices, **options)
    if w.op == "avg_grad":
        return partial(fp.avg_pool_grad, x.shape, grad, *window, **options)
    if w.op == "argmax":
        return partial(forward, return_indices=True)
    return partial(forward, dtype=x.dtype) if x.dtype.kind == "u" and kind == "avg" else forward


def _torch(w: Workload, x: Array, grad: Array) -> Call:
    if w.ratio or x.dtype.kind == "u":  # its fractional pooling has other windows
        return None
    import torch

    kind, aten = "avg" if "avg" in w.op else "max", torch.ops.aten
    tx, tgrad = (torch.from_numpy(a).movedim(w.layout.index("C"), 1) for a in (x, grad))
    window = [[w.to] * w.rank] if w.to else [[value] * w.rank for value in (w.k, w.s, w.pad)]
    name = f"{'adaptive_' * bool(w.to)}{kind}_pool{w.rank}d"
    forward = functools.partial(getattr(torch.nn.functional, name), tx, *window)
    if w.op == "max_grad":
        indices = forward(return_indices=True)[1]
        backward = aten.max_pool2d_with_indices_backward
        return lambda: backward(tgrad, tx, *window, [1, 1], False, indices)
    if w.op == "avg_grad":
        return lambda: aten.avg_pool2d_backward(tgrad, tx, *window, False, False, None)
    if w.op == "argmax":
        return functools.partial(forward, return_indices=True)
    return functools.partial(forward, count_include_pad=False) if w.op == "avg" and w.k else forward


def _tensorflow_fractional(tf: Any, w: Workload, x: Any, grad: Any) -> Call:
    # It has no channels-first form, so its users transpose there and back.
    def last(tensor: Any) -> Any:
        return tf.transpose(tensor, [0, 2, 3, 1]) if w.channels_first else tensor

    def back(tensor: Any) -> Any:
        return tf.transpose(tensor, [0, 3, 1, 2]) if w.channels_first else tensor

    name = "FractionalAvgPool" if "avg" in w.op else "FractionalMaxPool"
    options = {"pooling_ratio": [1, w.ratio, w.ratio, 1], "deterministic": True, **SEEDS}
    forward = functools.partial(getattr(tf.raw_ops, name), overlapping=w.overlapping, **options)
    if not w.op.endswith("grad"):
        fresh = functools.partial(forward, deterministic=False, seed=0, seed2=0)
        return _checked_once(*(lambda f=f: back(f(value=last(x))[0]) for f in (forward, fresh)))
    y, *seeded = forward(value=last(x))
    # Its max gradient aborts unless the cells are those of the saved output, so it keeps them.
    draws = 0 if w.op == "max_grad" else DRAWS
    drawn = (fp.pooling_sequences(w.shape[1:-1], w.out_sizes) for _ in range(draws))
    cells = itertools.cycle([seeded, *([*map(tf.constant, pair)] for pair in drawn)])
    saved = {"orig_input_tensor_shape": tf.constant(w.shape, tf.int64)}
    if w.op == "max_grad":
        saved = {"orig_input": last(x), "orig_output": y}
    backward = functools.partial(getattr(tf.raw_ops, f"{name}Grad"), overlapping=w.overlapping)

    def call() -> Any:
        rows, columns = next(cells)
        sequences = {"row_pooling_sequence": rows, "col_pooling_sequence": columns}
        return back(backward(out_backprop=last(grad), **sequences, **saved))

    return call


def _tensorflow(onednn: bool, w: Workload, x: Array, grad: Array) -> Call:
    if w.rank != 2 or w.to or w.op == "argmax" or x.dtype.kind == "u":
        return None
    os.environ.update(TF_ENABLE_ONEDNN_OPTS=str(int(onednn)), TF_CPP_MIN_LOG_LEVEL="3")
    import tensorflow as tf

    tx, tgrad, ops = tf.constant(x), tf.constant(grad), tf.raw_ops
    if w.ratio:
        return _tensorflow_fractional(tf, w, tx, tgrad)
    ksize, strides = ([v if axis in w.spatial else 1 for axis in range(4)] for v in (w.k, w.s))
    options = {"ksize": ksize, "strides": strides, "data_format": w.layout, "padding": "VALID"}
    if w.pad:
        options["padding"] = "SAME" if w.s == 1 else "EXPLICIT"
    if options["padding"] == "EXPLICIT":
        options["explicit_paddings"] = [w.pad * (side // 2 in w.spatial) for side in range(8)]
    if w.op == "avg_grad":
        return lambda: ops.AvgPoolGrad(orig_input_shape=x.shape, grad=tgrad, **options)
    if w.op == "max_grad":
        y = ops.MaxPool(input=tx, **options)
        return lambda: ops.MaxPoolGrad(orig_input=tx, orig_output=y, grad=tgrad, **options)
    if w.op == "max":
        return lambda: ops.MaxPool(input=tx, **options)
    return lambda: ops.AvgPool(value=tx, **options)


def _is_inference(w: Workload) -> bool:
    return w.op in ("max", "avg") and w.dtype == "float32" and bool(w.k or w.to == 1)


def _as_onnx(w: Workload, x: Array, grad: Array) -> bytes:
    import onnx.parser

    node = "Global" * bool(w.to) + ("MaxPool" if w.op == "max" else "AveragePool")
    if w.k:
        pads = [w.pad] * 2 * w.rank
        node += f"<kernel_shape={[w.k] * w.rank}, strides={[w.s] * w.rank}, pads={pads}>"
    body = f"y = {node}(x)"
    if not w.channels_first:
        there, back = [0, w.rank + 1, *w.spatial], [0, *range(2, w.rank + 2), 1]
        body = f"a = Transpose<perm={there}>(x)  b = {node}(a)  y = Transpose<perm={back}>(b)"
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["" : 17]>'
        f"pool (float{list(x.shape)} x) => (float{list(grad.shape)} y) {{ {body} }}"
    )
    return bytes(model.SerializeToString())


def _onnxruntime(w: Workload, x: Array, grad: Array) -> Call:
    if not _is_inference(w):
        return None
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = fp.get_num_threads()
    session = onnxruntime.InferenceSession(_as_onnx(w, x, grad), settings)
    return lambda: session.run(None, {"x": x})


def _openvino(w: Workload, x: Array, grad: Array) -> Call:
    if not _is_inference(w):
        return None
    import openvino

    runtime, hints = openvino.Core(), {"PERFORMANCE_HINT": "LATENCY"}
    hints |= {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": str(fp.get_num_threads())}
    model = runtime.compile_model(runtime.read_model(_as_onnx(w, x, grad)), "CPU", hints)
    infer = functools.partial(
        model.create_infer_request().infer, share_inputs=True, share_outputs=True
    )
    return lambda: infer([x])[0]


def _xnnpack(w: Workload, x: Array, grad: Array) -> Call:
    """Through LiteRT. Its buffers stay in place, except in a call that is nothing but overhead."""
    if not _is_inference(w) or w.rank != 2 or w.channels_first:
        return None
    import tensorflow as tf
    from ai_edge_litert.interpreter import Interpreter

    window = (w.k, w.s, "SAME" if w.pad else "VALID") if w.k else (w.shape[1:3], 1, "VALID")
    graph = tf.function(lambda images: getattr(tf.nn, f"{w.op}_pool2d")(images, *window))
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [graph.get_concrete_function(tf.TensorSpec(x.shape))]
    )
    runner = Interpreter(model_content=converter.convert(), num_threads=fp.get_num_threads())
    runner.allocate_tensors()
    (given,), (made,) = runner.get_input_details(), runner.get_output_details()
    # An odd padding goes after the data under "SAME", so it gets the images turned round.
    turn = np.s_[:, ::-1, ::-1] if w.pad else np.s_[:]
    images = x[turn].copy()

    def whole_call() -> Any:
        runner.set_tensor(given["index"], images)
        runner.invoke()
        return runner.get_tensor(made["index"])

    return _checked_once(lambda: whole_call()[turn], whole_call if x.size < 4096 else runner.invoke)


def _inductor(w: Workload, x: Array, grad: Array) -> Call:
    if not _is_inference(w) or w.k**w.rank > INDUCTOR_TAPS:
        return None
    import torch

    eager: Any = _torch(w, x, grad)
    torch.compiler.reset()
    (tensor, *window), options = eager.args, eager.keywords
    compiled = torch.compile(lambda input: eager.func(input, *window, **options), dynamic=False)
    return lambda: compiled(tensor)


def _jax(w: Workload, x: Array, grad: Array) -> Call:
    if not w.k or w.op == "argmax" or w.dtype != "float32":
        return None
    import jax

    def per_axis(value: Any, other: Any) -> tuple[Any, ...]:
        return tuple(value if axis in w.spatial else other for axis in range(x.ndim))

    def reduce(array: Any, start: float, op: Any) -> Any:
        pads = per_axis((w.pad, w.pad), (0, 0))
        return jax.lax.reduce_window(array, start, op, per_axis(w.k, 1), per_axis(w.s, 1), pads)

    plane = [size if axis in w.spatial else 1 for axis, size in enumerate(x.shape)]
    counts = np.asarray(reduce(np.ones(plane, np.float32), 0.0, jax.lax.add))

    def forward(array: Any) -> Any:
        if "max" in w.op:
            return reduce(array, -np.inf, jax.lax.max)
        return reduce(array, 0.0, jax.lax.add) / counts

    backward = w.op.endswith("grad")
    compiled = jax.jit(lambda a, g: jax.vjp(forward, a)[1](g)[0] if backward else forward(a))
    arrays = jax.device_put((x, grad))
    return lambda: compiled(*arrays).block_until_ready()


def _opencv(w: Workload, x: Array, grad: Array) -> Call:
    if w.rank != 2 or w.shape[-1] > 4 or not w.k:
        return None
    import cv2

    window, (height, width) = np.ones((w.k, w.k), np.uint8), w.out_sizes

    def shrink(image: Array) -> Array:
        whole_blocks = image[: height * w.k, : width * w.k]
        return cv2.resize(whole_blocks, (width, height), interpolation=cv2.INTER_AREA)

    one = {
        ("max", 1, (w.k - 1) / 2): lambda image: cv2.dilate(image, window),
        ("avg", 1, 0): lambda image: cv2.blur(image, window.shape, anchor=(0, 0))[:height, :width],
        ("avg", w.k, 0): shrink,
    }.get((w.op, w.s, w.pad))
    images = x.reshape(-1, *w.shape[1:3]) if w.channels_first else x
    return one and (lambda: [one(image) for image in images])


def _tinybrain(w: Workload, x: Array, grad: Array) -> Call:
    if x.dtype.kind != "u":
        return None
    import tinybrain

    # It wants (x, y, z, channels) in Fortran order: channels-first data, transposed.
    volume = np.moveaxis(x[0], w.layout.index("C") - 1, 0).T
    volume, factor = (volume, (2, 2, 2)) if w.rank == 3 else (volume[:, :, None], (2, 2, 1))

    def halve() -> Array:
        halved = tinybrain.downsample_with_averaging(volume, factor)[0].T
        return halved if w.channels_first else np.moveaxis(halved, 0, -1)

    return halve


def _scikit_image(w: Workload, x: Array, grad: Array) -> Call:
    if x.dtype.kind != "u":
        return None
    from skimage.measure import block_reduce

    block = tuple(w.k if axis in w.spatial else 1 for axis in range(x.ndim))
    return lambda: block_reduce(x, block, np.mean)


def to_array(engine: str, w: Workload, result: Any) -> Array:
    """An engine's result in the workload's layout."""
    result = result[0] if isinstance(result, tuple) else result
    return np.asarray(
        result.movedim(1, w.layout.index("C")) if engine in ("torch", "inductor") else result
    )


RIVALS: dict[str, Callable[[Workload, Array, Array], Call]] = {
    "torch": _torch,
    "tensorflow": functools.partial(_tensorflow, False),
    "onednn": functools.partial(_tensorflow, True),
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "xnnpack": _xnnpack,
    "inductor": _inductor,
    "jax": _jax,
    "opencv": _opencv,
    "tinybrain": _tinybrain,
    "scikit-image": _scikit_image,
}
ENGINES = {"fracpool": _fracpool, "copy": baselines.copy, "numpy": baselines.numpy, **RIVALS}
