"""`fracpool.tensorflow.patch()` changes no result, and tells what it did."""

import os
import pickle

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # oneDNN refuses other calls, and only on some CPUs

import numpy as np
import programs
import pytest
import tensorflow as tf
from spying import count_calls
from tensorflow_cases import CALLS, IMAGES, assert_the_patch_changes_nothing

import fracpool.tensorflow as ftf
from fracpool.tensorflow import _patch

LARGE = (4, 64, 64, 64)
LEFT = {"max padded": "explicit padding", "max 3-D": "a 3-D maximum", "argmax": "argmax"}
FINDING_THE_CASES = f"import sys; sys.path.insert(0, {os.path.dirname(programs.__file__)!r})"


@pytest.fixture
def calls(monkeypatch):
    return count_calls(monkeypatch)


@pytest.mark.parametrize("name", CALLS)
def test_ties_nan_and_infinity_are_tensorflows(name, rng, calls, monkeypatch):
    monkeypatch.setattr(_patch, "_MAXIMA", 1)
    monkeypatch.setattr(_patch, "_is_worthwhile", lambda name, x: True)
    counts = assert_the_patch_changes_nothing(ftf.patch, name, rng)
    assert set(counts) - {"NaN or -inf"} == {LEFT.get(name, "kernels")}
    assert bool(calls) == (name not in LEFT)


def test_onednn_keeps_its_maxima_and_its_results():
    program = """
        import numpy as np
        from tensorflow_cases import assert_the_patch_changes_nothing
        from fracpool.tensorflow import _patch, patch

        _patch._MAXIMA, _patch._is_worthwhile = 1, lambda name, x: True
        for name in ("max", "dilated", "avg", "cell max"):
            print(*assert_the_patch_changes_nothing(patch, name, np.random.default_rng(0)))
    """
    output = programs.run(FINDING_THE_CASES, program, TF_ENABLE_ONEDNN_OPTS=1)
    assert output.splitlines() == ["oneDNN's maximum is as fast"] * 2 + [
        "kernels",
        "kernels NaN or -inf",
    ]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_one_nan_in_a_large_input_of_any_dtype(dtype, calls):
    x = np.ones(LARGE)
    with ftf.patch(), tf.GradientTape():
        tf.nn.max_pool2d(tf.cast(x, dtype), 2, 2, "VALID")
        x[-1, -1, -1, -1] = np.nan
        y = tf.nn.max_pool2d(tf.cast(x, dtype), 2, 2, "VALID")
    assert calls == {"max_pool": 1}
    expected = tf.nn.max_pool2d(tf.cast(x, dtype), 2, 2, "VALID")
    np.testing.assert_array_equal(*(tf.cast(each, tf.float32) for each in (y, expected)))


def test_counts_tell_what_ran_and_why_not(calls):
    large, before = tf.ones(LARGE), tf.nn.max_pool2d

    def step(x, name=None):
        with tf.GradientTape():
            return tf.nn.max_pool2d(x, 2, 2, "SAME", name=name)

    with ftf.patch() as patch:
        step(tf.ones(IMAGES))
        step(np.ones(LARGE, "float32"))
        tf.nn.max_pool2d(large, 2, 2, "SAME")
        tf.function(step, jit_compile=True)(large)
        assert (
            tf.function(step).get_concrete_function(large, "top").graph.get_operation_by_name("top")
        )
        with tf.GradientTape():
            tf.nn.max_pool2d(large, [1, 1, 1, 2], [1, 1, 1, 2], "VALID")
            assert not calls
            tf.nn.max_pool2d(input=tf.Variable(large), ksize=2, strides=2, padding="SAME")
        tf.nn.avg_pool2d(tf.ones((1, 640, 640, 3)), 2, 2, "SAME")
    assert tf.nn.max_pool2d is before
    with ftf.patch():
        step(large)
    assert calls == {"max_pool": 2, "avg_pool": 1}
    assert patch.counts == {
        "kernels": 2,
        "too small to gain": 1,
        "not a tensor": 1,
        "no tape": 1,
        "compiled by XLA": 1,
        "a named op": 1,
        "unsupported arguments": 1,
    }


def test_what_tensorflow_refuses_is_refused_at_any_size():
    with ftf.patch(), tf.GradientTape():
        with pytest.raises(tf.errors.InvalidArgumentError, match="NHWC"):
            tf.nn.max_pool2d(tf.ones(LARGE), 2, 2, "SAME", "NCHW")
        with pytest.raises(TypeError, match="padding"):
            tf.nn.max_pool2d(tf.ones(LARGE), 2, 2)


def test_patches_end_in_any_order():
    before = tf.nn.avg_pool
    first, second = ftf.patch(), ftf.patch()
    first.undo()
    first.undo()
    assert tf.nn.avg_pool is not before
    second.undo()
    assert tf.nn.avg_pool is before


def test_without_a_private_name_everything_runs_on_tensorflow():
    program = """
        import importlib, sys, types
        import numpy as np, pytest, tensorflow as tf
        from spying import count_calls
        from tensorflow_cases import CALLS, assert_close, normal, with_gradient

        calls = count_calls(pytest.MonkeyPatch())
        for module in ("eager.record", "saved_model.save_context", "util._pywrap_util_port"):
            with pytest.MonkeyPatch.context() as changes:
                changes.setitem(sys.modules, f"tensorflow.python.{module}", types.ModuleType(""))
                import fracpool.tensorflow as ftf
                importlib.reload(ftf._private)
            for shape, call in CALLS.values():
                x = normal(np.random.default_rng(0), shape)
                step = lambda m: with_gradient(lambda x: call(m, x), x)
                with ftf.patch() as patch:
                    assert_close(step(ftf), step(tf))
                assert list(patch.counts) == ["an unsupported release of TensorFlow"]
            assert_close(tf.function(step, autograph=False)(ftf), step(tf))
        print(len(calls))
    """
    assert programs.run(FINDING_THE_CASES, program) == "0"


def test_a_second_derivative_of_zeros_is_not_none():
    x, bias = tf.random.uniform((4, 64, 64, 16)), tf.Variable(0.0)
    with ftf.patch() as handle, tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(x)
            loss = tf.reduce_sum(tf.nn.max_pool2d(x + bias, 2, 2, "VALID"))
        penalty = tf.reduce_sum(inner.gradient(loss, x) ** 2)
    assert handle.counts == {"kernels": 1} and outer.gradient(penalty, bias) == 0


def test_anothers_wrapper_stays_and_ours_can_be_pickled(monkeypatch):
    monkeypatch.setattr(tf.nn, "avg_pool2d", wrapper := lambda *args: None)
    with ftf.patch():
        assert tf.nn.avg_pool2d is wrapper
        pickled = pickle.dumps(tf.nn.max_pool2d)
    assert pickle.loads(pickled) is tf.nn.max_pool2d
