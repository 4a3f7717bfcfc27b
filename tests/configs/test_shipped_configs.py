"""One body of tests for every shipped config. A new config is covered by being there."""

import numpy as np
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import toolbox
from toolbox.config import config_text, load_config, shipped_configs
from toolbox.data.collate import collate
from toolbox.data.sample import Sample
from toolbox.data.synthetic import write_scenes
from toolbox.engine.optim import build_optim_wrapper
from toolbox.engine.recipe import Recipe

OTHER_TASKS = ("crnn", "gap_classifier")
CONFIGS = [name for name, file in sorted(shipped_configs().items()) if file.parent.name not in OTHER_TASKS]
LITE = [name for name in CONFIGS if name.endswith("_lite")]
CLASSES = ["a", "b", "c"]
NO_DOWNLOAD = {"model.backbone.init_cfg": None}


def batch_of(counts, box_type, size=(96, 64)):
    rng = np.random.default_rng(0)
    samples = []
    for count in counts:
        centres, sides = rng.uniform(10, 54, (count, 2)), rng.uniform(3, 40, (count, 2))
        boxes = np.column_stack([centres, sides, rng.uniform(-3, 3, count)])
        corners = toolbox.ops.rbox_to_polygon(torch.tensor(boxes)).numpy()
        image = rng.integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
        samples.append(Sample(image, corners, rng.integers(0, 3, count), np.arange(count) % 7 == 6, size))
    return collate(samples, size, box_type)


@pytest.fixture(scope="module", params=CONFIGS)
def built(request):
    recipe = Recipe(load_config(request.param))
    torch.manual_seed(0)
    return recipe, recipe.model({"classes": CLASSES})


def test_every_family_has_a_lite_recipe_a_full_one_and_a_readme():
    for folder in {file.parent for file in shipped_configs().values()}:
        assert (folder / f"{folder.name}_lite.py").exists()
        assert [file for file in folder.glob("*.py") if not file.stem.endswith(("_lite", "_demo"))]
        assert all(file.stem in (folder / "README.md").read_text() for file in folder.glob("*.py"))


def test_it_passes_its_checks_and_survives_being_written_out(built, tmp_path):
    recipe, _ = built
    recipe.check()
    (tmp_path / "again.py").write_text(config_text(recipe.config))
    assert load_config(tmp_path / "again.py") == recipe.config


@pytest.mark.parametrize("counts", [(3, 1), (0, 0), (150, 0)], ids=["ordinary", "empty", "crowded"])
def test_a_step_gives_every_trainable_parameter_a_finite_gradient(built, counts):
    recipe, model = built
    optimizer = build_optim_wrapper(recipe.config["optim_wrapper"], model.train())
    losses = model(**model.data_preprocessor(batch_of(counts, model.box_type)), mode="loss")
    optimizer.backward(sum(losses.values()))

    assert all(loss.isfinite() for loss in losses.values())
    assert sum(losses.values()) > 0
    assert all((loss > 0) == any(counts) for name, loss in losses.items() if "box" in name)
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert [name for name, p in trainable.items() if p.grad is None or not p.grad.isfinite().all()] == []
    steepest = max(trainable.values(), key=lambda p: p.grad.norm())
    before = steepest.clone()
    optimizer.step()
    optimizer.zero_grad()
    assert not torch.equal(before, steepest)


class HostTensors(TorchDispatchMode):
    """Notes each operator that is given tensors on the CPU, other than plain numbers."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        if operator is not torch.ops.prim.device.default and any(t.is_cpu and t.ndim for t in tensors):
            self.operators.append(operator)
        return operator(*args, **(kwargs or {}))


def test_no_tensor_is_left_on_the_cpu_under_a_fake_cuda_device(built):
    recipe, real = built
    batch = batch_of((9, 0), real.box_type)
    model = recipe.model({"classes": CLASSES})
    with FakeTensorMode(allow_non_fake_inputs=True) as fake, torch.no_grad():
        tensors = dict(model.named_parameters()) | dict(model.named_buffers())
        for name, tensor in tensors.items():
            layer, _, leaf = name.rpartition(".")
            moved = fake.from_tensor(tensor.detach()).to("cuda")
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            setattr(model.get_submodule(layer), leaf, torch.nn.Parameter(moved, False) if is_parameter else moved)
        data = model.data_preprocessor(batch)
        model(data["inputs"])  # fills the cache of priors
        with HostTensors() as host:
            losses = model(**data, mode="loss")
            out = model(data["inputs"])
            candidates = model.head.decode(out) if hasattr(model, "head") else out
    assert host.operators == []
    assert {t.device.type for t in (*losses.values(), candidates.scores, candidates.boxes)} == {"cuda"}


def test_the_loss_and_its_gradient_never_wait_for_the_device(built):
    """Apart from inside NMS, which a two-stage detector runs on its proposals."""
    recipe, real = built
    model = recipe.model({"classes": CLASSES}).to("meta")  # a meta tensor has no value that the host could ask for
    sum(model(**model.data_preprocessor(batch_of((9, 0), real.box_type)), mode="loss").values()).backward()
    assert all(p.grad.is_meta for p in model.parameters() if p.requires_grad)


@pytest.mark.parametrize("name", LITE)
def test_a_lite_config_fits_a_few_images(name, tmp_path):
    rotated = load_config(name)["model"].get("box_type") == "rotated"
    data = write_scenes(tmp_path / "data", {"train": 2}, size=(128, 96), rotated=rotated)
    resize = [{"type": "Resize", "scale": (128, 96)}]
    options = {
        "train_dataloader": {"num_workers": 0, "dataset": {"pipeline": resize}},
        "val_dataloader": {"num_workers": 0, "dataset": {"pipeline": resize}},
        "default_hooks": {"visualization": None, "checkpoint": {"interval": 1000}},
    }
    result = toolbox.train(name, data, tmp_path / "run", val_split="train", iters=90, batch_size=2, cfg_options=options)
    assert result.metrics["AP50"] > 0.9


def replaced(**spec):
    return {"_delete_": True, **spec}


SWAPS = {
    "resnet-v1d": {"model.backbone": replaced(type="ResNetV1d", depth=50, base_channels=8)},
    "timm": {"model.backbone": replaced(type="TIMMBackbone", model_name="mobilenetv3_small_050")},
    "timm-transformer": {
        "model.backbone": replaced(type="TIMMBackbone", model_name="swin_tiny_patch4_window7_224"),
        "model.backbone.model_args": {"strict_img_size": False, "depths": (1, 1, 1, 1)},
    },
    "neck": {"model.neck": replaced(type="ChannelMapper", out_channels=16)},
    "no-neck": {"model.neck": None, "model.backbone.out_indices": [1]},
    "max-iou": {"model.train_cfg.assigner": replaced(type="MaxIoUAssigner")},
    "atss": {"model.train_cfg.assigner": replaced(type="ATSSAssigner")},
    "fcos-assigner": {"model.train_cfg.assigner": replaced(type="FCOSAssigner", center_sampling=False)},
    "cross-entropy": {"model.head.loss_cls": replaced(type="CrossEntropyLoss")},
    **{
        loss: {"model.head.loss_bbox": replaced(type=loss)}
        for loss in ("L1Loss", "SmoothL1Loss", "IoULoss", "IoUSmoothL1Loss", "KLDLoss")
    },
}


TWO_STAGE_SWAPS = {
    **{name: SWAPS[name] for name in ("resnet-v1d", "timm", "neck", "no-neck")},
    "atss": {"model.train_cfg.rpn.assigner": replaced(type="ATSSAssigner")},
    "atss-on-rois": {"model.train_cfg.rcnn.assigner": replaced(type="ATSSAssigner")},
    "focal-and-iou": {
        "model.rpn_head": {"loss_cls": replaced(type="FocalLoss"), "loss_bbox": replaced(type="IoULoss")},
        "model.roi_head.branches.more": {"loss_cls": replaced(type="FocalLoss"), "loss_bbox": replaced(type="KLDLoss")},
    },
}


@pytest.mark.parametrize(
    ("name", "swap"),
    [
        pytest.param(name, swap, id=f"{name}-{label}")
        for name in LITE
        for label, swap in (TWO_STAGE_SWAPS if "roi_head" in load_config(name)["model"] else SWAPS).items()
    ],
)
def test_swapping_a_part_takes_only_a_config(name, swap):
    small = {"model.backbone.base_channels": 8, **NO_DOWNLOAD}
    model = Recipe(load_config(name, small | swap)).model({"classes": CLASSES})
    batch = batch_of((5, 2), model.box_type)
    losses = model(**model.data_preprocessor(batch), mode="loss")
    sum(losses.values()).backward()
    assert all(0 < loss < float("inf") for loss in losses.values())
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)
    with torch.no_grad():
        assert [found.boxes.shape[1] for found in model.eval().predict(batch)] == [model.box_type.dim] * 2
