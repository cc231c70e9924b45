"""The kernel families. A call goes to the first that suits it."""

import functools
from typing import TYPE_CHECKING, NamedTuple, get_args

from ..runtime.imports import Deferred
from ..switches import switches
from .family import Family
from .fold.accumulate import Accumulate
from .fold.adaptive_1d import Adaptive1d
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
from .spec import Kind, Spec, StageSpec

if TYPE_CHECKING:
    from .fold import area
    from .order import across, search, tally
    from .winners import argmax
else:
    area, argmax = Deferred(".fold.area", __package__), Deferred(".winners.argmax", __package__)
    across, search, tally = (
        Deferred(f".order.{name}", __package__) for name in ("across", "search", "tally")
    )


@functools.cache
def families_of(kind: Kind) -> list[Family]:
    if kind == "indices":
        return [argmax.ArgmaxHorizontal(), argmax.ArgmaxPermute(), argmax.ArgmaxDirect()]
    if kind in ("quantile", "mode"):
        long = tally.Tally() if kind == "mode" else search.RankSearch()
        return [long, across.OrderRow(), across.OrderChannels(), across.OrderTransposed()]
    if kind == "area":
        return [area.AreaLines(), area.AreaRow()]
    return [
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


def family_names(*kinds: Kind) -> list[str]:
    """By default, those of every kind."""
    return [*{family.name: 0 for kind in kinds or get_args(Kind) for family in families_of(kind)}]


# These take no schedule, and the planner chooses them before any family.
BLOCK_KERNELS = ("chords", "network", "column_counts", "rank_walk", "label_votes")


class Leg(NamedTuple):
    family: Family
    stage: StageSpec


def _family_for(spec: Spec) -> Family:
    able = [
        family
        for family in families_of(spec.kind)
        if (family.has_general_form or not spec.general)
        and (family.lanes_along == "channels" or not spec.feeds)
        and family.can(spec)
    ]
    forced = [family for family in able if family.name == switches.family]
    suited = [family for family in able if family.name != switches.without and family.suits(spec)]
    return (forced or suited or able[::-1])[0]


def route_of(spec: Spec) -> list[Leg]:
    named = {switches.family, switches.without} - {""}
    if named and not named <= {*(names := [*family_names(), *BLOCK_KERNELS])}:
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
