"""Warns when resizing leaves too little of the objects."""

from collections import defaultdict
from statistics import median
from typing import Any

from mmengine.hooks import Hook

from toolbox.arguments import require
from toolbox.errors import InputError
from toolbox.registry import HOOKS


@HOOKS.register_module()
class SmallObjectHook(Hook):
    """Measures objects as the network gets them, and warns of classes that the pipeline has made too small.

    It looks at the first process's batches for `iterations` steps. A class is reported when more
    than `max_share` of its objects have a short side under `min_side` pixels.
    """

    def __init__(self, min_side: float = 4, max_share: float = 0.25, iterations: int = 50) -> None:
        require(min_side > 0 and iterations > 0, "min_side and iterations are above 0")
        require(0 <= max_share < 1, "max_share is from 0 to under 1")
        self.min_side, self.max_share, self.iterations = min_side, max_share, iterations
        self.sides: dict[int, list[float]] = defaultdict(list)

    def before_run(self, runner: Any) -> None:
        if not hasattr(runner.bare_model, "box_type"):
            raise InputError("custom_hooks: SmallObjectHook measures boxes, and this model has none. Remove it.")

    def after_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None) -> None:
        last = min(self.iterations, runner.max_iters) - 1
        if runner.rank != 0 or runner.iter > last:
            return
        for targets in (batch.targets for batch in data_batch):  # still on the host, so nothing waits for a device
            sides = targets.box_type.sizes(targets.boxes[targets.valid]).amin(1)
            for label, side in zip(targets.labels[targets.valid].tolist(), sides.tolist(), strict=True):
                self.sides[label].append(side)
        if runner.iter == last:
            self._report(runner)

    def _report(self, runner: Any) -> None:
        findings = []
        for label, sides in sorted(self.sides.items()):
            small = sum(side < self.min_side for side in sides)
            if small > self.max_share * len(sides):
                name = runner.facts["classes"][label]
                findings.append(f"{name} ({small} of {len(sides)}, median {median(sides):.1f} px)")
        if findings:
            runner.logger.warning(
                "After resizing, many objects are under %g px across: %s."
                " Raise the pipeline's scale, or cut the images into tiles with `tbx data tile`.",
                *(self.min_side, ", ".join(findings)),
            )
