"""The shipped detectors, narrow enough to take a step in a moment."""

from toolbox.config import load_config, shipped_configs

OTHER_TASKS = ("crnn", "gap_classifier")
QUERY_HEADS = ("DETRHead", "RTDETRHead", "DFINEHead")
DETECTORS = [name for name, file in sorted(shipped_configs().items()) if file.parent.name not in OTHER_TASKS]
LITE = [name for name in DETECTORS if name.endswith("_lite")]


def narrow(name):
    """Options that change widths alone, and download nothing."""
    model = load_config(name)["model"]
    options = {"model.backbone.base_channels": 8, "model.backbone.init_cfg": None}
    if model["backbone"]["type"] == "CSPNeXt":
        options = {"model.backbone.widen_factor": 0.125}
    if model["backbone"]["type"] == "DINOv2":
        options = {"model.backbone.out_indices": (0,), "model.backbone.init_cfg": None}
    if model["backbone"]["type"] in ("HGNetV2", "MobileNetV4", "TIMMBackbone"):
        options = {"model.backbone.init_cfg": None, "load_from": None}
    if model.get("head", {}).get("type") in QUERY_HEADS:
        options["model.head"] = {"feat_channels": 32, "feedforward_channels": 32, "num_layers": 2, "num_queries": 30}
    if "neck" not in model:
        return options
    if model["neck"]["type"] in ("FPN", "CSPNeXtPAFPN", "SimplePyramid", "HybridEncoder"):
        options["model.neck.out_channels"] = 32
    else:
        options["model.neck.out_channels"] = [16] * len(model["neck"]["out_channels"])
    return options | ({"model.roi_head.fc_out_channels": 32} if "roi_head" in model else {})
