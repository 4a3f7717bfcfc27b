"""From a survey of a dataset, and the work that there is time for, to a detector's recipe."""

from dataclasses import replace
from typing import Any

import numpy as np

from toolbox.config.overrides import value_at
from toolbox.errors import first_few
from toolbox.tasks.detection.survey import Survey
from toolbox.tasks.plans import USUAL_WORK, Plan, Request

SETTING_UP = 45  # seconds that a run of any length needs beside the transformer's
LARGE_IMAGE = 1280  # pixels
SEEN_WHOLE = 768  # pixels, once it is scaled for its objects
SPARSE = 0.1  # of an image that its objects cover
TURNED = 0.25  # of the objects, which then lie any way up
FEW_SCENES = 16  # which are seen in windows, whatever their size
RARE = 0.05  # of the images that a class is in
CHEAPER, MOST_FOR_SPEED = 8, 1.25  # times that a MobileNet's pixel is than a ResNet's; its most `plenty`
COLOURS = {
    "type": "PhotoMetricDistortion",
    "brightness_delta": 16,
    "contrast_range": (0.8, 1.25),
    "saturation_range": (0.8, 1.25),
    "hue_delta": 5,
}
ROTATED_HEAD = {
    "model.head.exp_on_reg": False,
    "model.head.bbox_coder": {"type": "ElongationCoder"},
    "model.head.loss_bbox": {"type": "KLDLoss", "sqrt": True, "loss_weight": 3.0},
}
BRANCHES: dict[str, dict[str, Any]] = {
    # Objects of several classes share a box's area, and thin ones need a map as fine as the grid.
    "mask": {"type": "MaskBranch", "class_agnostic": False, "roi_extractor": {"finest_scale": 112}},
    "keypoints": {"type": "KeypointBranch"},
}
TRAINING, VALIDATION = "train_dataloader.dataset", "val_dataloader.dataset"


def plan_detector(survey: Survey, request: Request, rotated: bool) -> Plan:
    plenty = plenty_of(request)
    if request.prefer == "speed":
        plenty = min(plenty_of(replace(request, prefer="accuracy", gflops=CHEAPER * request.gflops)), MOST_FOR_SPEED)
    plan = _transformer(survey, request, plenty, rotated) or _convolutional(survey, request, plenty, rotated)
    if request.prefer == "accuracy":
        count = int(np.clip(1.5 * survey.most_objects, 100, 400))
        reason = f"The best {count} boxes get a second look, which puts their edges right."
        samples = int(np.clip(4 * survey.objects / survey.images, 8, 32))
        keys = {"model.type": "RefinedDetector", "model.num_boxes": count, "model.refiner.num_samples": samples}
        plan.choose(reason, keys)
    nms = float(np.clip(round(survey.overlap + 0.15, 1), *((0.2, 0.6) if rotated else (0.5, 0.7))))
    plan.choose(
        f"49 in 50 objects overlap others of their class by an IoU under {survey.overlap + 0.005:.2f}. Scoring keeps"
        f" {max(survey.most_objects, 100)} boxes an image, since the most crowded has {survey.most_objects}.",
        {"model.test_cfg.nms.iou_threshold": nms},
    )
    repeat_rare_classes(plan, survey)
    learn_fields(plan, survey, request)
    return plan


def plenty_of(request: Request) -> float:
    """How many times the usual side an image may have."""
    return float(np.clip((request.work / USUAL_WORK) ** 0.15, 0.7, 1.8)) * (0.75 if request.prefer == "speed" else 1)


def learn_angles(plan: Plan, survey: Survey, keys: dict[str, Any]) -> None:
    reason = f"{survey.turned:.0%} of the boxes are turned, so the model learns angles."
    plan.choose(reason, {"model.box_type": "rotated", **keys})


def learn_fields(plan: Plan, survey: Survey, request: Request) -> None:
    branch = {"num_samples": int(np.clip(2 * survey.objects / survey.images, 8, 16 if request.on_cpu else 64))}
    branch |= {} if request.on_cpu or request.prefer == "speed" else {"channels": 128, "num_convs": 4}
    for name, share in survey.scarce:
        word = "masks" if name == "mask" else name
        plan.warnings.append(
            f"Only {int(100 * share)}% of the objects have {word}, so none are learnt. --task {word} learns them."
        )
    for name in survey.fields:
        if not value_at(plan.config(), f"model.fields.{name}"):
            reason = f"The labels give each object its {name}, which a branch learns. --task boxes leaves it out."
            plan.choose(reason, {f"model.fields.{name}": BRANCHES[name] | branch})


def repeat_rare_classes(plan: Plan, survey: Survey) -> None:
    name, share = survey.rarest
    if share < RARE / 2:
        reason = f"{name!r:.60} is in {share:.1%} of the images, so those with rare classes come more often."
        plan.choose(reason, {f"{TRAINING}.repeat_below": 2 * RARE})


def _transformer(survey: Survey, request: Request, plenty: float, rotated: bool) -> Plan | None:
    """DINOv2 knows photographs, so it needs few labels. It sees in patches of 16 pixels, and is slow."""
    long, wanted = survey.image_size[0], _wanted_side(survey, plenty)
    if request.prefer == "speed" or not survey.colourful or not suits_patches(survey, plenty):
        return None
    reason = f"{summary(survey)} They are in colour and the objects are not tiny, which suits DINOv2."
    if request.on_cpu:
        plan = Plan("toolbox::dinov2/dinov2_lite.py", f"{reason} It stays frozen.")
        if not (side := cached_views(plan, survey, request, plenty)):
            return None
        longest = survey.lengths[1] * side / long
        plan.choose(f"Objects reach {longest:.0f} pixels.", {"model.neck.num_outs": 3 if longest < 320 else 4})
    else:
        plan = Plan("toolbox::dinov2/dinov2_s.py", f"{reason} It is fine-tuned.")
        augmented(plan, survey, wanted / long)
    if rotated:
        learn_angles(plan, survey, ROTATED_HEAD)
    return plan


def suits_patches(survey: Survey, plenty: float) -> bool:
    """Whether the usual object fills a few of them, in a whole image."""
    return survey.sizes[1] * _wanted_side(survey, plenty) / survey.image_size[0] >= 32 and not _scenes(survey)


def _scenes(survey: Survey) -> bool:
    return survey.on_ground and (survey.images < FEW_SCENES or survey.image_size[0] > LARGE_IMAGE)


def _wanted_side(survey: Survey, plenty: float) -> int:
    long, (small, usual) = survey.image_size[0], survey.sizes
    side = min(max(24 / small, 96 / usual) * plenty * long, long * max(1.1, plenty), 640 * plenty)
    return _multiple(max(side, 320 * plenty), 32)


def cached_views(plan: Plan, survey: Survey, request: Request, plenty: float) -> int | None:
    """Pipelines for a frozen transformer, and the long side that they come to. None if its tokens would not fit."""
    long, short = survey.image_size

    def shares(sides: list[int], flips: int) -> tuple[float, float]:
        """Of the time, and of the memory, that the tokens may take."""
        tokens = np.square(sides) * short / long / 256
        images = np.full(len(sides), survey.images * (1 + flips))
        images[0] += survey.validation_images
        operations = tokens * (0.0425 + 1.84e-5 * tokens) / 0.75
        affordable = 0.55 * max(request.seconds - SETTING_UP, 1) * request.gflops
        return images @ operations / affordable, images @ tokens * 2304 / (request.cache_mb * 2**20)

    def fits(sides: list[int], flips: int) -> bool:
        return max(shares(sides, flips)) <= 1

    # However short the time, a frozen transformer sees as many images in it as a ResNet that learns.
    least = max(_multiple(16 * long / survey.sizes[1], 32), 192)
    if shares([least], 0)[1] > 1:
        return None
    in_time = [side for side in range(_wanted_side(survey, plenty), least, -32) if shares([side], 0)[0] <= 1]
    side = next((side for side in in_time if fits([side], 0)), least)
    if in_time and side < 0.7 * in_time[0]:  # the time would go to many passes over one small view
        return None
    (directions, why), sides = _flips(survey), [side]
    while directions and not fits(sides, len(directions)):
        directions, why = directions[:-2], "There is no time or memory for more flips."
    for other in (_multiple(0.85 * side, 16), _multiple(0.7 * side, 16)):
        sides += [other] if fits([*sides, other], len(directions)) else []
    plan.views = len(sides) * (1 + len(directions))
    resize = {"type": "RandomChoiceResize", "scales": [(each, each) for each in sides]}
    plan.choose(
        f"At {side} pixels the usual object is {survey.sizes[1] * side / long:.0f} across. Each view of an image goes"
        f" through the transformer once, and there is time for {plan.views}. {why}",
        {f"{TRAINING}.pipeline": [resize, *_flipping(directions)]},
    )
    plan.choose("Prediction sees that size.", {f"{VALIDATION}.pipeline": [{"type": "Resize", "scale": (side, side)}]})
    plan.choose("The most memory that their tokens may take.", {"model.backbone.cache_mb": request.cache_mb})
    return side


def zoom_for(survey: Survey, plenty: float) -> float:
    small, usual = survey.sizes
    return max(min(max(28 / small, 48 / usual), 1.2) * plenty, 256 * plenty / survey.image_size[0])


def as_tiles_see_it(survey: Survey) -> Survey:
    """Tiles scale all images alike, whatever their size."""
    return replace(survey, sizes=survey.unscaled[0], lengths=survey.unscaled[1]) if survey.unscaled else survey


def _convolutional(survey: Survey, request: Request, plenty: float, rotated: bool) -> Plan:
    long, short = survey.image_size
    sparse = survey.cover < SPARSE or zoom_for(survey, plenty) * long > LARGE_IMAGE or _scenes(survey)
    # Tiles fix the scale, which suits scenes. A photograph with large objects may come at any resolution.
    tiled = (sparse and long > LARGE_IMAGE and zoom_for(survey, plenty) * long > SEEN_WHOLE) or _scenes(survey)
    survey = as_tiles_see_it(survey) if tiled else survey
    zoom = zoom_for(survey, plenty)
    if request.prefer == "speed":
        family = "rotated_rtmdet" if rotated else "rtmdet"
        reason = f"{summary(survey)} Speed is preferred, so a MobileNet is fine-tuned."
        plan = Plan(f"toolbox::{family}/{family}_nano.py", reason)
    else:
        plan = _resnet(survey, request, survey.lengths[1] * zoom, sparse, rotated)
    if rotated:
        learn_angles(plan, survey, {})

    window = min(max(_multiple(1.5 * survey.lengths[0] * zoom, 32), 192), _multiple(zoom * long, 32))
    augmented(
        plan, survey, zoom, window if sparse else None, (1024 if (survey.bands or 3) <= 16 else 256) if tiled else None
    )
    batch = int(np.clip(2 * round(180_000 / (window**2 if sparse else zoom**2 * long * short)), 4, 8))
    reason = "Enough samples for steady statistics, and no more, so as to take many steps."
    plan.choose(reason, {"global_batch_size": batch})
    muon = {"type": "Muon", "lr": 2 * plan.config()["optim_wrapper"]["optimizer"]["lr"]}
    plan.choose("Muon learns more in a step than AdamW.", {"optim_wrapper.optimizer": muon})
    if (megabytes := -(-(4 * survey.bands if survey.bands else 3) * survey.pixels // 2**20) + 1) <= request.cache_mb:
        plan.choose("The images fit in memory, so each is decoded once.", {f"{TRAINING}.cache_mb": megabytes})
    return plan


def _resnet(survey: Survey, request: Request, longest: float, sparse: bool, rotated: bool) -> Plan:
    # Group norm would see windows full of objects in training, and nearly empty images afterwards.
    # RTMDet's rotated boxes can shrink to points early on, from where its loss, weighted by IoU, does not lead back.
    family = "rotated_fcos" if rotated else "rtmdet" if sparse else "fcos"
    reason = f"{summary(survey)} They do not suit DINOv2, so a ResNet is fine-tuned."
    plan = Plan(f"toolbox::{family}/{family}_lite.py", reason)
    if request.work > 10 * USUAL_WORK:
        width = 256 if request.work > 100 * USUAL_WORK else 128
        larger = {"model.backbone.depth": 50, "model.backbone.init_cfg.checkpoint": "timm/resnet50.a1_in1k"}
        plan.choose("There is time for a larger model.", larger | {"model.neck.out_channels": width})
    reach = f"Objects reach {longest:.0f} pixels"
    if longest < 256 and sparse:
        reason = f"{reach}, so the last stage is left out, and its time goes to more steps."
        plan.choose(reason, {"model.backbone.out_indices": (0, 1, 2)})
    elif rotated:
        keys = {"model.backbone.out_indices": (0, 1, 2, 3), "model.neck.num_outs": 4}
        plan.choose(f"{reach}, which takes all stages.", keys)
    return plan


def augmented(plan: Plan, survey: Survey, zoom: float, window: int | None = None, tile: int | None = None) -> None:
    """Pipelines for a network that sees every sample anew: whole, or in a `window`, which a `tile` needs."""
    long, short = survey.image_size
    scale = _multiple(zoom * long, 32), _multiple(zoom * short, 32)
    directions, why = _flips(survey)
    turning = [{"type": "RandomRotate", "prob": 0.5}] if survey.turned > TURNED and len(directions) > 1 else []
    reason = f"At {zoom:.2f} of its size, the usual object is {survey.sizes[1] * zoom:.0f} pixels across."
    steps: list[dict[str, Any]]
    if window and tile:  # cut first, since resizing all of a large image would cost more than the network does
        side = _multiple(1.25 * window / zoom, 8)
        steps = [{"type": "RandomCrop", "crop_size": (side, side), "around_object": 0.8}]
        steps.append({"type": "RandomResize", "scale": (round(side * zoom),) * 2, "ratio_range": (0.8, 1.25)})
    else:
        steps = [{"type": "RandomResize", "scale": scale, "ratio_range": (0.75, 1.25)}]
    steps += [*_flipping(directions), *turning]
    if window:
        steps.append({"type": "RandomCrop", "crop_size": (window, window), "around_object": 0.8})
        reason += f" Objects cover {survey.cover:.1%} of an image, so four windows in five are drawn around one."
    else:
        steps.append({"type": "RandomCrop", "crop_size": scale, "follow_orientation": True})
    plan.choose(f"{reason} {why}", {f"{TRAINING}.pipeline": [*steps, COLOURS]})
    if tile:
        overlap = overlap_for(survey, zoom)
        tiling = {"size": max(tile, 4 * overlap), "overlap": overlap, "scales": [round(zoom, 2)]}
        reason = "Validation and prediction see the same scale, in tiles that share more than an object's length."
        plan.choose(reason, {"val_cfg.tile": tiling, f"{VALIDATION}.pipeline": []})
    else:
        plan.choose("Prediction sees that size.", {f"{VALIDATION}.pipeline": [{"type": "Resize", "scale": scale}]})


def overlap_for(survey: Survey, zoom: float) -> int:
    """The pixels that tiles share. A tile is at least four times that."""
    return _multiple(1.25 * survey.lengths[1] * zoom, 32)


def _flips(survey: Survey) -> tuple[list[str], str]:
    may_have_up = survey.has_up or (survey.cover >= SPARSE and survey.turned <= TURNED and not survey.on_ground)
    if survey.unpaired:
        half_turn = [] if may_have_up or survey.sided or survey.ended else ["diagonal"]
        return half_turn, "Nothing is mirrored, since the labels do not say which keypoints that would swap."
    if survey.sided:
        return [], f"Nothing is flipped, because of the classes {first_few(map(repr, survey.sided), 3)}."
    if survey.ended:
        return [
            "horizontal"
        ], f"Nothing is turned over, because of the classes {first_few(map(repr, survey.ended), 3)}."
    if may_have_up:
        return ["horizontal"], "The images may have a way up, so they are only mirrored."
    return ["horizontal", "vertical", "diagonal"], "The images have no way up, so any way will do."


def _flipping(directions: list[str]) -> list[dict[str, Any]]:
    share = len(directions) / (1 + len(directions))
    return [{"type": "RandomFlip", "prob": share, "direction": directions}] if directions else []


def summary(survey: Survey) -> str:
    long, short = survey.image_size
    bands = f" in {survey.bands} band(s)" if survey.bands else ""
    return f"{survey.images:,} training images of about {long} x {short} pixels{bands} hold {survey.objects:,} objects."


def _multiple(value: float, step: int) -> int:
    return max(round(value / step), 1) * step
