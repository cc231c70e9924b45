"""The kernel families. A call goes to the first that suits it."""

from typing import NamedTuple

from ..switches import switches
from .family import Family
from .fold.accumulate import Accumulate
from .fold.adaptive_1d import Adaptive1d
from .fold.area import AreaLines, AreaRow
from .fold.batch_lanes.planes import BatchLanes
from .fold.broadcast import Broadcast
from .fold.deinterleave import Deinterleave
from .fold.direct import Direct
from .fold.downward import Downward
from .fold.horizontal import Horizontal
from .fold.permute import Permute
from .fold.prefix_suffix import PrefixSuffix
from .fold.quartet import Quartet
from .fold.scan import Scan
from .fold.shift import Shift
from .fold.stencil import Stencil
from .fold.thin import Thin
from .order.across import OrderChannels, OrderRow, OrderTransposed
from .order.search import RankSearch
from .order.tally import Tally
from .spec import Spec, StageSpec
from .winners.argmax import ArgmaxDirect, ArgmaxHorizontal, ArgmaxPermute

FAMILIES: list[Family] = [
    ArgmaxHorizontal(),
    ArgmaxPermute(),
    ArgmaxDirect(),
    Tally(),
    RankSearch(),
    OrderRow(),
    OrderChannels(),
    OrderTransposed(),
    AreaLines(),
    AreaRow(),
    Broadcast(),
    Downward(),
    BatchLanes(),
    Stencil(),
    Adaptive1d(),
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


# These take no schedule, and the planner chooses them before any family.
BLOCK_KERNELS = ("chords", "network", "column_counts", "rank_walk", "label_votes")


class Leg(NamedTuple):
    family: Family
    stage: StageSpec


def _family_for(spec: Spec) -> Family:
    able = [
        family
        for family in FAMILIES
        if spec.kind in family.kinds
        and (family.has_general_form or not spec.general)
        and (family.lanes_along == "channels" or not spec.feeds)
        and family.can(spec)
    ]
    forced = [family for family in able if family.name == switches.family]
    suited = [family for family in able if family.name != switches.without and family.suits(spec)]
    return (forced or suited or able[::-1])[0]


def route_of(spec: Spec) -> list[Leg]:
    names = [*(family.name for family in FAMILIES), *BLOCK_KERNELS]
    if not {switches.family, switches.without} <= {"", *names}:
        raise ValueError(f"FRACPOOL_DEV names a family that is not one of {', '.join(names)}")
    family = _family_for(spec)
    if family.works_alone(spec):
        return [Leg(family, StageSpec(spec, spec.leading, spec.last, spec.channels, True, True))]
    front = spec.front()
    return [
        Leg(
            _family_for(front),
            StageSpec(spec, front.leading, front.last, front.channels, True, False),
        ),
        Leg(family, StageSpec(spec, (), spec.last, spec.channels, False, True)),
    ]
