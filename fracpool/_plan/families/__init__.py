"""The kernel families. A job goes to the first that suits it."""

from .abreast import Abreast
from .accumulate import Accumulate
from .area import AreaLines, AreaRow
from .argmax import ArgmaxDirect, ArgmaxHorizontal, ArgmaxPermute
from .broadcast import Broadcast
from .deinterleave import Deinterleave
from .direct import Direct
from .family import Family
from .horizontal import Horizontal
from .order import Histogram, OrderChannels, OrderRow, OrderTransposed, RankSearch, Tally
from .permute import Permute
from .prefix_suffix import PrefixSuffix
from .quartet import Quartet
from .scan import Scan
from .shift import Shift
from .stencil import Stencil
from .stretch import Stretch
from .thin import Thin

FAMILIES: list[Family] = [
    ArgmaxHorizontal(),
    ArgmaxPermute(),
    ArgmaxDirect(),
    Tally(),
    Histogram(),
    RankSearch(),
    OrderRow(),
    OrderChannels(),
    OrderTransposed(),
    AreaLines(),
    AreaRow(),
    Broadcast(),
    Abreast(),
    Stencil(),
    Stretch(),
    Thin(),
    Deinterleave(),
    Scan(),
    Shift(),
    Horizontal(),
    Permute(),
    Quartet(),
    PrefixSuffix(),
    Accumulate(),
    Direct(),
]
