"""How the commands treat detectors and their data."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from toolbox.arguments import Spec, call_with
from toolbox.data.annotations import Annotations
from toolbox.data.checks.findings import Findings
from toolbox.data.facts import Facts
from toolbox.data.formats import open_dataset
from toolbox.data.synthetic import write_scenes
from toolbox.data.tiling import Tiling
from toolbox.data.transforms import Pipeline
from toolbox.errors import InputError
from toolbox.evaluation import DotaSubmission, coco_results
from toolbox.evaluation.diagnosis import best_threshold
from toolbox.inference.images import Inference
from toolbox.inference.sweeps import InBatches, Sweep
from toolbox.registry import TASKS
from toolbox.structures import ROTATED, Batch, Detections, Targets, box_type_named
from toolbox.structures.cut import USUAL_CAP, Cut
from toolbox.tasks.base import ExportedGraph, Task
from toolbox.tasks.detection.checks import check_detection
from toolbox.tasks.detection.dataset import DetectionDataset
from toolbox.tasks.detection.exported import difference, exported_detections
from toolbox.tasks.detection.fine_tuning import plan_fine_tuning
from toolbox.tasks.detection.predictor import DetectionPredictor, InTiles
from toolbox.tasks.detection.review import review
from toolbox.tasks.detection.rules import plan_detector
from toolbox.tasks.detection.survey import Survey, SurveyedData, survey, turned_share
from toolbox.tasks.plans import Plan, Request, Start
from toolbox.visualization.parts import Review

logger = logging.getLogger(__name__)

TURNED = 0.1  # the share of turned boxes from which angles are learnt
SCENES, SCENE_SIZE, USUAL_OBJECTS = 24, (640, 480), 10


@TASKS.register_module(name="detection")
class DetectionTask(Task):
    """Finds each object's box, class and fields."""

    model_noun, labels_noun, example_config = "a detector", "images with boxes", "fcos_lite"
    learns = ("boxes", "rotated", "masks", "keypoints")
    truth, predictor = Annotations, DetectionPredictor
    precedence = 3  # its datasets also hold lists and folders of images
    result_files = {"results.json": coco_results}  # noqa: RUF012

    def holds(self, path: Path) -> bool:
        dataset = open_dataset(path)
        return any(len(dataset.read(name).labels) for name in dataset.splits)

    def check_data(self, path: Path, pipeline: Pipeline | None) -> Findings:
        return check_detection(open_dataset(path, detailed=True), pipeline)

    def plan(self, request: Request) -> Plan:
        found, rotated, example = self._surveyed(request)
        if found.bands or found.on_ground:  # the time for a scene is known from validation
            return plan_detector(found, request, rotated)
        other = replace(request, prefer="accuracy" if request.prefer == "speed" else "speed")
        return replace(plan_detector(found, request, rotated), rival=(plan_detector(found, other, rotated), example))

    def plan_from(self, request: Request, start: Start) -> Plan:
        found, rotated, _ = self._surveyed(request)
        return plan_fine_tuning(found, request, start, rotated)

    def _surveyed(self, request: Request) -> tuple[Survey, bool, str]:
        """With whether to learn angles, and an image of the usual size."""
        data = SurveyedData(request)
        validation: Any = DetectionDataset([], None, request.val_split)
        try:
            data.open_for_training(validation)
        except InputError as error:
            if request.learn:
                raise
            self._surveyed(replace(request, learn="boxes"))  # which raises, unless only masks or keypoints are at fault
            raise InputError(f"{error} To learn the boxes alone, add --task boxes.") from None
        may_turn = request.learn != "boxes" and "mask" not in data.truth.fields
        rotated = request.learn == "rotated" or (may_turn and turned_share(data.truth) > TURNED)
        usual = data.truth.paths.tolist()[data.truth.sizes.prod(1).argsort()[len(data.truth) // 2]]
        found = survey(data.truth, len(validation), data.levels, rotated, bool(validation.ground))
        return replace(found, scarce=tuple(data.scarce.items())), rotated, usual

    def example_data(self, dataset: Any, folder: str, objects: int | None) -> Path | None:
        if not isinstance(dataset, DetectionDataset) or not (objects or dataset.data_root is None):
            return super().example_data(dataset, folder, objects)
        objects, rotated = objects or USUAL_OBJECTS, dataset.box_type is ROTATED
        logger.info("The images are generated, with %d objects each. --data PATH profiles your own.", objects)
        if dataset.learnt_fields:
            raise InputError(
                "Generated images have boxes alone, and this model learns more. Name data with --data PATH."
            )
        return write_scenes(folder, {"train": SCENES, "val": 1}, size=SCENE_SIZE, rotated=rotated, objects=objects)

    def objects_in(self, batch: Batch) -> int:
        return int(batch.targets.valid.sum()) if isinstance(batch.targets, Targets) else 0

    def sweep(self, plain: InBatches, tile: Spec | None) -> Sweep:
        if tile and isinstance(plain.dataset, DetectionDataset):
            return InTiles(plain.dataset, call_with(Tiling, tile, "val_cfg.tile"), plain.batch_size)
        return super().sweep(plain, tile)

    def calibrate(self, truth: Any, answers: Sequence[Detections]) -> Facts:
        threshold = best_threshold(truth, answers)
        return {} if threshold is None else {"score_thr": threshold}

    def review(self, truth: Any, answers: Sequence[Detections], samples: int, score_thr: float) -> Review:
        return review(truth, answers, samples, score_thr)

    def submission(self, config: Spec, source: str) -> Callable[..., DotaSubmission]:
        return partial(DotaSubmission, box_type=box_type_named(config["model"].get("box_type", "horizontal")))

    def answers(self, graph: ExportedGraph, batch: Batch, cut: Cut | None = None) -> list[Detections]:
        return exported_detections(graph, batch, cut)

    def answer_pairs(
        self, model: Inference, exported: Inference, images: list[np.ndarray]
    ) -> Iterator[tuple[Any, Any]]:
        # The images hold no objects, and finding nothing twice would prove nothing.
        answers = model(images, cut=Cut(0.0, capped=True))
        lists = [each for found in answers for each in (found, *found.branches.values())]
        # The graph would work through all that the cap leaves out.
        full = all(len(each) >= USUAL_CAP for each in lists)
        lowest = min(float(each.scores[-1]) for each in lists) * (1 - 1e-4) if full else 0.0
        return zip(answers, exported(images, cut=Cut(lowest, capped=True)), strict=True)

    def difference(self, expected: Detections, found: Detections) -> str | None:
        return difference(expected, found)
