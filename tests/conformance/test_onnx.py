"""The ONNX facade against onnxruntime, and against ONNX's node tests, schemas and evaluator."""

import importlib.util
import inspect

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator
from onnxruntime.capi import onnxruntime_pybind11_state as errors

from fracpool.compat import onnx as ours

OPERATORS = [name for name in ours.__all__ if name != "reference_ops"]
REFUSALS = (errors.Fail, errors.InvalidArgument, errors.InvalidGraph, errors.RuntimeException)
# It divides by the whole kernel, where onnxruntime and PyTorch stop at the end of the padding.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def model_of(nodes, inputs, outputs, opset=22):
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), None)
        for name, array in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    graph = helper.make_graph(nodes, "graph", declared, results)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    providers = ["CPUExecutionProvider"]
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers).run(
        None, inputs
    )


def run_ours(model, inputs):
    return ReferenceEvaluator(model, new_ops=ours.reference_ops()).run(None, inputs)


def expected(op, *arrays, return_indices=False, **attributes):
    inputs, outputs = {f"in{i}": a for i, a in enumerate(arrays)}, ["Y", "I"][: 1 + return_indices]
    node = helper.make_node(op, list(inputs), outputs, **attributes)
    opset = 21 if op == "GlobalLpPool" else 22  # it has no later kernel
    return run_onnxruntime(model_of([node], inputs, outputs, opset), inputs)


def assert_same(got, want, note, rtol=1e-5, atol=1e-6):
    for a, b in zip(got if isinstance(got, (tuple, list)) else [got], want, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape), note
        np.testing.assert_allclose(a, b, rtol, atol, err_msg=str(note))


def compare(op, *arrays, **attributes):
    want = expected(op, *arrays, **attributes)
    tolerances = (0, 0) if "Max" in op else (2e-3, 2e-3) if arrays[0].itemsize == 2 else ()
    got = getattr(ours, op)(*arrays, **attributes)
    assert_same(got, want, (op, arrays[0].shape, attributes), *tolerances)
    return want


def random_call(rng, dtypes):
    """An input and its window, outside the cases where onnxruntime leaves the specification."""
    n = rng.integers(1, 4)
    kernel, strides, dilations = (rng.integers(1, high, n) for high in (5, 4, 3))
    auto_pad = str(rng.choice(["NOTSET"] * 4 + ["VALID", "SAME_UPPER", "SAME_LOWER"]))
    attributes = {"kernel_shape": kernel, "strides": strides, "dilations": dilations}
    if auto_pad == "NOTSET":
        attributes.update(pads=rng.integers(np.tile(kernel, 2)), ceil_mode=rng.integers(2))
    elif auto_pad != "VALID":
        attributes.update(strides=np.minimum(strides, kernel), dilations=np.ones(n, int))
    sizes = (kernel - 1) * dilations + rng.integers(1, 5, n)
    x = rng.integers(-20, 20, (*rng.integers(1, 3, 2), *sizes)).astype(rng.choice(dtypes))
    return x, {"auto_pad": auto_pad, **{k: v.tolist() for k, v in attributes.items()}}


def test_max_pool(rng):
    for _ in range(500):
        x, attributes = random_call(rng, ["float32", "float64", "float16", "int8", "uint8"])
        order, indices = rng.integers(2, size=2).tolist()
        compare("MaxPool", x, storage_order=order, return_indices=bool(indices), **attributes)


def test_average_pool(rng):
    for _ in range(400):
        x, attributes = random_call(rng, ["float32", "float32", "float16"])
        compare("AveragePool", x, count_include_pad=int(rng.integers(2)), **attributes)


def test_lp_pool(rng):
    for _ in range(200):
        x, attributes = random_call(rng, ["float32"])
        compare("LpPool", x, p=int(rng.integers(1, 4)), **attributes)


def test_global_pools(rng):
    for _ in range(40):
        x, _ = random_call(rng, ["float32"])
        compare("GlobalMaxPool", x)
        compare("GlobalAveragePool", x)
        compare("GlobalLpPool", x, p=int(rng.integers(1, 4)))


def test_max_unpool(rng):
    for _ in range(100):
        x, attributes = random_call(rng, ["float32"])
        window = {name: attributes[name] for name in ("kernel_shape", "strides")}
        y, indices = compare("MaxPool", x, return_indices=True, **window)
        (smallest,) = compare("MaxUnpool", y, indices % y.size, **window)
        compare("MaxUnpool", y, indices, np.array(x.shape), **window)
        assert smallest.size <= x.size


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(("shape", "taps"), [((0, 2, 6), 2), ((1, 2, 6), 7)])
def test_empty_results(op, shape, taps):
    assert compare(op, np.ones(shape, np.float32), kernel_shape=[taps])[0].size == 0


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize(
    "change",
    [
        {"kernel_shape": [2]},
        {"kernel_shape": [0, 2]},
        {"kernel_shape": [9, 2]},
        {"kernel_shape": [2.0, 2.0]},
        {"kernel_shape": 2},
        {"strides": [1]},
        {"strides": [0, 1]},
        {"dilations": [1, 1, 1]},
        {"pads": [1, 1]},
        {"pads": [2, 0, 0, 0]},
        {"auto_pad": "SAME"},
        {"X": np.ones((4, 4), np.float32)},
        {"X": np.ones((1, 0, 4, 4), np.float32)},
        {"X": np.ones((1, 1, 4, 4), np.int32)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_refusals(op, change):
    attributes = {"X": np.ones((1, 1, 4, 4), np.float32), "kernel_shape": [2, 2]} | change
    x = attributes.pop("X")
    with pytest.raises(REFUSALS):
        expected(op, x, **attributes)
    with pytest.raises((ValueError, TypeError), match=next(iter(change))):
        getattr(ours, op)(x, **attributes)


@pytest.mark.parametrize("op", OPERATORS)
def test_signatures(op):
    schema = onnx.defs.get_schema(op, 22)
    parameters = dict(inspect.signature(getattr(ours, op)).parameters)
    parameters.pop("return_indices", None)
    inputs = [name for name, p in parameters.items() if p.kind is not p.KEYWORD_ONLY]
    assert inputs == [formal.name for formal in schema.inputs]
    assert set(parameters) - set(inputs) == set(schema.attributes)
    for name, attribute in schema.attributes.items():
        default = helper.get_attribute_value(attribute.default_value)
        default = default.decode() if isinstance(default, bytes) else default
        assert parameters[name].default == (
            inspect.Parameter.empty if attribute.required else default
        )


def test_node_tests():
    # Importing a module registers its cases; generating those of every operator is slow.
    for op in OPERATORS:
        if importlib.util.find_spec(module := f"{node_cases.__name__}.{op.lower()}"):
            importlib.import_module(module)
    cases = [case for case in node_cases._NodeTestCases if "pool" in case.name]
    assert len(cases) == 63
    assert DISPUTED in [case.name for case in cases]
    for case in cases:
        ((arrays, want),) = case.data_sets
        inputs = dict(zip((i.name for i in case.model.graph.input), arrays, strict=True))
        got = run_ours(case.model, inputs)
        if case.name == DISPUTED:
            assert not np.allclose(got[0], want[0], case.rtol, case.atol)
            assert_same(got, run_onnxruntime(case.model, inputs), case.name)
        else:
            assert_same(got, want, case.name, case.rtol, case.atol)


def test_whole_model(rng):
    halve = {"kernel_shape": [2, 2], "strides": [2, 2]}
    overhang = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 0, 1], "ceil_mode": 1}
    nodes = [
        helper.make_node("Conv", ["X", "W"], ["features"], pads=[1, 1, 1, 1]),
        helper.make_node("MaxPool", ["features"], ["maxima", "where"], **halve),
        helper.make_node("Relu", ["maxima"], ["active"]),
        helper.make_node("MaxUnpool", ["active", "where"], ["sparse"], **halve),
        helper.make_node("AveragePool", ["sparse"], ["means"], count_include_pad=1, **overhang),
        helper.make_node(
            "LpPool", ["means"], ["norms"], kernel_shape=[2, 2], auto_pad="SAME_LOWER"
        ),
        helper.make_node("GlobalAveragePool", ["norms"], ["mean"]),
        helper.make_node("GlobalMaxPool", ["norms"], ["peak"]),
        helper.make_node("Add", ["mean", "peak"], ["Y"]),
    ]
    shapes = {"X": (2, 3, 12, 14), "W": (4, 3, 3, 3)}
    inputs = {name: rng.integers(-5, 6, shape).astype(np.float32) for name, shape in shapes.items()}
    model = model_of(nodes, inputs, ["Y", "where"])
    evaluator = ReferenceEvaluator(model, new_ops=ours.reference_ops())
    assert sum(node._run.__module__ == ours.__name__ for node in evaluator.rt_nodes_) == 6
    assert_same(evaluator.run(None, inputs), run_onnxruntime(model, inputs), "model")
