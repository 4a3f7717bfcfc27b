"""A recipe around a detector that has been trained: `--load-from` with no config."""

from toolbox.config.overrides import DELETE, value_at
from toolbox.errors import InputError
from toolbox.registry import HEADS
from toolbox.tasks.detection import rules
from toolbox.tasks.detection.survey import Survey
from toolbox.tasks.plans import USUAL_WORK, Plan, Request, Start

CLASS_RATE = 20  # times that of the rest
BRANCH_RATE = 1e-3  # the least for a branch that is new
MORE_PIXELS = 1.25  # along a side than a new model gets, since it has learnt from larger objects
WINDOW = 640  # pixels


def plan_fine_tuning(survey: Survey, request: Request, start: Start, rotated: bool) -> Plan:
    from toolbox.models.heads import DETRHead  # here, since the models import PyTorch
    from toolbox.models.heads.queries import QueryHead

    model, plenty = start.config["model"], rules.plenty_of(request)
    plan = Plan("toolbox::_base_/fine_tuning.py", f"{rules.summary(survey)} A trained detector is fine-tuned.")
    plan.start_from(start, 4 if request.on_cpu else 16)
    head = HEADS.get(str(value_at(model, "head.type")))
    has_queries = isinstance(head, type) and issubclass(head, QueryHead)
    differs = rotated != (model.get("box_type") == "rotated")
    if (
        differs
        and rotated
        and has_queries
        and not any(value_at(model, f"head.{key}") for key in ("bbox_coder", "loss_iou"))
    ):
        rules.learn_angles(plan, survey, {})
    elif differs:
        kind = "horizontal" if rotated else "rotated"
        if request.learn:
            raise InputError(f"{start.source}: it is built for {kind} boxes. Leave out --task, or --load-from.")
        plan.reason += f" It is built for {kind} boxes, so it learns those, although {survey.turned:.0%} are turned."
    if value_at(model, "head.max_queries"):
        plan.choose("That bound was for other data.", {"model.head.max_queries": None})
    if has_queries:
        rates = {f"head.{layer}.": {"lr_mult": CLASS_RATE} for layer in head.class_layers if layer != "denoising"}
        own = value_at(start.config, "optim_wrapper.paramwise_cfg.custom_keys") or {}
        if plan.config()["optim_wrapper"]["optimizer"]["lr"] * CLASS_RATE < 5e-3:
            plan.choose("Any new class starts from nothing.", {"optim_wrapper.paramwise_cfg.custom_keys": own | rates})
    is_deep = (
        str(value_at(model, "backbone.type")).startswith("ResNet") and (value_at(model, "backbone.depth") or 0) >= 50
    )
    if is_deep and request.on_cpu and request.work < 10 * USUAL_WORK:
        plan.choose("There is no time to train so deep a backbone.", {"model.backbone.frozen_stages": 4})
    elif is_deep and value_at(model, "backbone.frozen_stages") == 4:
        plan.choose("Now there is time to train the backbone.", {"model.backbone.frozen_stages": 1})
    if survey.fields and head is DETRHead and not model.get("fields") and not model.get("neck") and is_deep:
        plan.choose("Masks and keypoints need a finer map than DETR reads.", {"model.backbone.out_indices": (1, 3)})
    rules.repeat_rare_classes(plan, survey)
    for name in (model.get("fields") or {}).keys() & rules.BRANCHES.keys() - set(survey.fields):
        plan.choose(f"No {name} is to be learnt.", {f"model.fields.{name}": None})
        rates = value_at(plan.config(), "optim_wrapper.paramwise_cfg.custom_keys") or {}
        if rates.pop(f"fields.{name}.", None):
            plan.choose("Nor has it a rate.", {"optim_wrapper.paramwise_cfg.custom_keys": rates | {DELETE: True}})
    rules.learn_fields(plan, survey, request)
    wrapper = plan.config()["optim_wrapper"]
    if (times := round(BRANCH_RATE / wrapper["optimizer"]["lr"])) > 1:
        for name in sorted(set(survey.fields) - {name for name, own in (model.get("fields") or {}).items() if own}):
            rates = {f"fields.{name}.": {"lr_mult": times}}
            known = value_at(plan.config(), "optim_wrapper.paramwise_cfg.custom_keys") or {}
            plan.choose("That branch starts from nothing.", {"optim_wrapper.paramwise_cfg.custom_keys": known | rates})

    if value_at(model, "backbone.cache_mb"):
        if request.on_cpu and rules.suits_patches(survey, plenty) and rules.cached_views(plan, survey, request, plenty):
            return plan
        plan.choose("No view of an image comes twice, so no tokens are kept.", {"model.backbone.cache_mb": 0})
    # Queries know places as shares of the image, so they train on whole images, or on windows as large as the tiles.
    long, scenes = survey.image_size[0], rules.as_tiles_see_it(survey)
    zoom = min(MORE_PIXELS * rules.zoom_for(scenes, plenty), rules.LARGE_IMAGE / (5 * scenes.lengths[1]))
    if zoom * long <= rules.LARGE_IMAGE:
        rules.augmented(plan, survey, min(MORE_PIXELS * rules.zoom_for(survey, plenty), rules.LARGE_IMAGE / long))
        return plan
    window = max(WINDOW, 4 * rules.overlap_for(scenes, zoom))
    rules.augmented(plan, scenes, zoom, window, window)
    if has_queries:
        room = round((window / (zoom * scenes.sizes[1])) ** 2)
        plan.choose("About so many objects fill a tile.", {"model.head.max_queries": room})
    return plan
