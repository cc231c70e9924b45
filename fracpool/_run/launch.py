"""A launch: kernels, and all that they need but the addresses of their arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from .._model.geometry import CellEdges
from .._model.strides import address_of, packed
from .._threads.launcher import Launcher, Tasks, launcher
from ..kernels.runtime.jit import Code


class Launch(ABC):
    """Nothing is compiled until it first runs."""

    __slots__ = ()

    # Once it is not None, a quicker way than `run`, which must follow if it returns an alarm.
    start: Launcher | None
    nbytes: int  # of its tables

    @abstractmethod
    def run(self, cells: CellEdges, src: int, src2: int, dst: int, dst2: int) -> None:
        """The arrays come as the handles of `kernels.runtime.objects`."""

    @property
    @abstractmethod
    def codes(self) -> Sequence[Code]: ...

    @property
    def copies(self) -> list[str]:
        """What it copies, in words."""
        return []

    @abstractmethod
    def outlook(self, cells: CellEdges) -> tuple[int, int, int]:
        """Its tasks, their work, and each worker's bytes of scratch, without a compile."""


class PlainLaunch(Launch):
    """One kernel that walks a record of its own. The words start with its `outlook`."""

    def __init__(self, code: Code, words: Sequence[int]) -> None:
        self._code, self._words, self.start = code, words, None
        self.nbytes = 48 * len(words)

    def run(self, cells: CellEdges, src: int, src2: int, dst: int, dst2: int) -> None:
        if self.start is None:
            record = packed([self._code.address, *self._words])
            self.start = launcher(Tasks(address_of(record), *self.outlook(cells), record))
        while self.start(src, src2, dst, dst2):  # the kernel asks for another pass
            pass

    @property
    def codes(self) -> Sequence[Code]:
        return [self._code]

    def outlook(self, cells: CellEdges) -> tuple[int, int, int]:
        return self._words[0], self._words[1], self._words[2]
