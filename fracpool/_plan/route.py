"""Deal a job to one family, or to two with scratch rows between them."""

from typing import NamedTuple

from ..kernels.switches import switches
from .families import FAMILIES, Family
from .job import Job, Stage


class Step(NamedTuple):
    family: Family
    stage: Stage


def _family_for(job: Job) -> Family:
    able = [
        family
        for family in FAMILIES
        if family.kind == job.kind
        and (family.has_general_form or not job.general)
        and (family.lanes_along == "channels" or not job.feeds)
        and family.can(job)
    ]
    forced = [family for family in able if family.name == switches.family]
    suited = [family for family in able if family.name != switches.without and family.suits(job)]
    return (forced or suited or able[::-1])[0]


def route_of(job: Job) -> list[Step]:
    names = [family.name for family in FAMILIES]
    if not {switches.family, switches.without} <= {"", *names}:
        raise ValueError(f"FRACPOOL_DEV names a family that is not one of {', '.join(names)}")
    family = _family_for(job)
    if family.works_alone(job):
        return [Step(family, Stage(job, job.leading, job.last, job.channels, True, True))]
    front = job.front()
    return [
        Step(
            _family_for(front), Stage(job, front.leading, front.last, front.channels, True, False)
        ),
        Step(family, Stage(job, (), job.last, job.channels, False, True)),
    ]
