"""The base of the families whose lanes run along what lies under one tap."""

from ...cuts import cuts
from ...reduce.elements import size_of, widened_size_of
from ...target import VECTOR_BYTES
from ..family import Cutting, Family
from ..spec import Spec, StageSpec
from ..variants import registers_for


class AlongChannels(Family):
    """Any of them can also be a first stage, with a whole row under each tap."""

    lanes_along = "channels"

    def works_alone(self, spec: Spec) -> bool:
        return not spec.leading and not spec.outline.long_axis

    def lanes(self, stage: StageSpec, dtype: str) -> int:
        if stage.spec.general:
            return VECTOR_BYTES // widened_size_of(dtype)
        return VECTOR_BYTES // size_of(dtype) * registers_for(stage, stage.run, dtype)

    def reorders(self, stage: StageSpec) -> bool:
        return not stage.last

    def sharing_rows(self, stage: StageSpec, usual: Cutting, rows: int) -> Cutting:
        """For a kernel that shares work among so many rows, which a tile must therefore have."""
        if not stage.last:
            return usual._replace(row_multiple=rows)
        # Strips keep a copy of a tile small. Results that go through scratch must be whole rows.
        access = stage.spec.outline.access
        if access.writes_view or not access.reads_view:
            return usual._replace(strip=0, row_multiple=rows)
        return usual._replace(strip=cuts.copied_strip, row_multiple=rows, keeps_to_strips=True)
