"""Pickles that release 0.1.0 wrote still load."""

import pickle

import pytest

import fracpool as fp

# Of [*fp.Divisor, *fp.PoolingConvention].
PROTOCOL_2 = (
    b"\x80\x02]q\x00(cfracpool\nDivisor\nq\x01K\x00\x85q\x02Rq\x03h\x01K\x01\x85q\x04Rq\x05"
    b"cfracpool\nPoolingConvention\nq\x06K\x00\x85q\x07Rq\x08h\x06K\x01\x85q\tRq\ne."
)
PROTOCOL_5 = (
    b"\x80\x05\x95P\x00\x00\x00\x00\x00\x00\x00]\x94(\x8c\x08fracpool\x94\x8c\x07Divisor\x94\x93"
    b"\x94K\x00\x85\x94R\x94h\x03K\x01\x85\x94R\x94h\x01\x8c\x11PoolingConvention\x94\x93\x94"
    b"K\x00\x85\x94R\x94h\tK\x01\x85\x94R\x94e."
)


@pytest.mark.parametrize("stored", [PROTOCOL_2, PROTOCOL_5], ids=["protocol 2", "protocol 5"])
def test_enums_keep_their_meaning(stored):
    assert [(type(member), member.name) for member in pickle.loads(stored)] == [
        (fp.Divisor, "EXCLUDE_PADDING"),
        (fp.Divisor, "INCLUDE_PADDING"),
        (fp.PoolingConvention, "VALID"),
        (fp.PoolingConvention, "FULL"),
    ]


@pytest.mark.parametrize(
    "module, name",
    [
        ("_regular", "max_pool"),
        ("_adaptive", "adaptive_avg_pool"),
        ("_fractional", "fractional_max_pool"),
        ("_gradients", "max_unpool"),
    ],
)
def test_a_function_that_the_first_release_pickled(module, name):
    assert pickle.loads(f"cfracpool.{module}\n{name}\n.".encode()) is getattr(fp, name)
    assert b"fracpool._" not in pickle.dumps(getattr(fp, name))


@pytest.mark.parametrize("name", [name for name in dir(fp.compat.tf.raw_ops) if name[0] != "_"])
def test_a_raw_op_that_the_first_release_pickled(name):
    module = "_tf_fractional" if name.startswith("Fractional") else "_tf_raw_ops"
    op = getattr(fp.compat.tf.raw_ops, name)
    assert pickle.loads(f"cfracpool.compat.{module}\n{name}\n.".encode()) is op
    for stored in (pickle.dumps(op, protocol) for protocol in (2, 5)):
        assert pickle.loads(stored) is op
        assert b"._" not in stored
