"""TensorFlow's fractional pooling boundaries, bit for bit, from Philox4x32-10."""

from ..reduce.elements import encode
from ..runtime.jit import entry, kernel
from ..runtime.objects import BYTES_HEADER, address_of
from ..vector import (
    Body,
    Lanes,
    Variable,
    Variables,
    clip,
    counting,
    load,
    maximum,
    minimum,
    opaque,
    routine,
    select,
    stack_words,
    store,
    when,
    word,
)

_LOW = 0xFFFF_FFFF
_MULTIPLIERS, _KEY_STEPS = (0xD251_1F53, 0xCD9E_8D57), (0x9E37_79B9, 0xBB67_AE85)


@routine
def _philox(words: Lanes, seed: Lanes, seed2: Lanes, block: Lanes) -> None:
    """Write the four 32-bit words of a block."""
    counter = Variables((block & _LOW, block >> 32, seed2 & _LOW, seed2 >> 32))
    for turn in counting(0, word(10)):
        key0, key1 = (seed + turn * _KEY_STEPS[0], (seed >> 32) + turn * _KEY_STEPS[1])
        c0, c1, c2, c3 = counter.get()
        p, q = c0 * _MULTIPLIERS[0], c2 * _MULTIPLIERS[1]
        counter.set(tuple(c & _LOW for c in ((q >> 32) ^ c1 ^ key0, q, (p >> 32) ^ c3 ^ key1, p)))
    for index, value in enumerate(counter.get()):
        store(words, index, value)


def _space_evenly(sequence: Lanes, cells: Lanes, size: Lanes, words: Lanes) -> None:
    """The pseudo-random boundaries."""
    uniform = ((load(words, 0) & 2**20 - 1) << 32 | load(words, 1)).to("float64") / 2.0**52
    short, ratio = size // cells, size.to("float64") / cells
    first, last = ((n.to("float64") / ratio) for n in (short + 2, size + 1 - short))
    # Opaque, so that the product is rounded before anything is added to it.
    phase = opaque((uniform * minimum(first - 1, last - (cells - 1))).bits()).view("float64")
    for index in counting(1, cells):
        store(sequence, index, encode((ratio * (phase + index)).ceil(), "int64") - 1)
    store(sequence, cells, size)


@entry
def fill_sequence(
    array: Lanes, cells: Lanes, size: Lanes, pseudo_random: Lanes, seed: Lanes, seed2: Lanes,
    block: Lanes,
) -> Lanes:  # fmt: skip
    """Fill an array with one axis's boundaries from `block` on. Return the next unused block."""
    sequence, words, short, long_cells = (
        address_of(array),
        stack_words(4),
        size // cells,
        size % cells,
    )
    store(sequence, 0, word(0))
    with when((pseudo_random != 0) & (long_cells != 0), likely=None):
        _philox(words, seed, seed2, block)
        _space_evenly(sequence, cells, size, words)

    # Shuffle the cell sizes, then sum them. If they are all equal this is the regular grid.
    shuffled = select((pseudo_random != 0) & (long_cells != 0), 0, cells)
    for index in counting(0, shuffled):
        store(sequence, index + 1, short + (index < long_cells))
    for index in counting(0, shuffled):
        with when(index & 3 == 0, likely=None):
            _philox(words, seed, seed2, block + (index >> 2))
        other = index + 1 + load(words, index & 3) % (cells - index)
        chosen = load(sequence, other)
        store(sequence, other, load(sequence, index + 1))
        store(sequence, index + 1, load(sequence, index) + chosen)
    return block + select(pseudo_random != 0, 1, (cells + 3) >> 2)


@kernel
def cell_lengths() -> Body:
    def measure(packed: Lanes, count: Lanes, size: Lanes) -> Lanes:
        """The shortest cell times 2**32 plus the longest, each at most 2**31 - 1.

        It is 0 unless the boundaries, whose bytes have the `id` `packed`, rise strictly within
        [0, size].
        """
        boundaries, shortest, longest = packed + BYTES_HEADER, Variable(2**31 - 1), Variable(0)
        for index in counting(1, count):
            ends = (clip(load(boundaries, index - n), -1, size + 1) for n in (0, 1))
            length = next(ends) - next(ends)
            shortest.set(minimum(shortest.get(), length))
            longest.set(maximum(longest.get(), minimum(length, 2**31 - 1)))
        inside = (load(boundaries) >= 0) & (load(boundaries, count - 1) <= size)
        return select(inside & (shortest.get() > 0), shortest.get() << 32 | longest.get(), 0)

    return measure
