"""Imported detection transformers, beside `transformers` itself."""

import json
from pathlib import Path

import pytest
import torch
import transformers
from convert.hub.saved import LABELS, RESNET_18, SHAPES, random_model, save
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from torchvision.ops import box_convert
from transformers.loss.loss_d_fine import DFineLoss

import toolbox
from toolbox.apis.loading import restore_model
from toolbox.apis.pretrained import read_any_checkpoint
from toolbox.config import load_config
from toolbox.engine.builder import Builder
from toolbox.structures import Targets

DETR = "facebook/detr-resnet-50"
OBJECTS = [
    {"class_labels": torch.tensor([0, 2, 2]), "boxes": torch.tensor([[3, 4, 2, 3], [6, 5, 3, 2], [7, 7, 1, 4]]) / 10},
    {"class_labels": torch.tensor([1]), "boxes": torch.tensor([[5, 5, 6, 5]]) / 10},
]


def imported(folder):
    content = read_any_checkpoint(folder)
    return restore_model(content, content["config"], content["facts"], str(folder))


def images(count, width, height):
    return torch.rand(count, 3, height, width, generator=torch.Generator().manual_seed(1))


def in_pixels(boxes, width, height):
    return box_convert(boxes, "cxcywh", "xyxy") * torch.tensor([width, height] * 2)


def targets(width, height):
    boxes = [in_pixels(image["boxes"], width, height) for image in OBJECTS]
    return Targets.pad(boxes, [image["class_labels"] for image in OBJECTS])


def largest_gap(ours, theirs, scores, width, height):
    """From each of their queries to the nearest of ours, since seeds of nearly equal score may swap places."""
    unit = torch.tensor([width, height] * 2)
    own = torch.cat([ours.scores, ours.boxes / unit], 2)
    other = torch.cat([scores, in_pixels(theirs.pred_boxes, width, height) / unit], 2)
    assert own.shape == other.shape
    assert other.std(1).min() > 1e-3
    return torch.cdist(other, own, p=float("inf")).amin(2).max()


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        *((shape, {}) for shape in SHAPES),
        ("dfine_n_coco", {"tie_word_embeddings": True, "reg_scale": 8.0, "d_model": 64}),
    ],
)
@torch.no_grad()
def test_the_outputs_agree(shape, settings, tmp_path):
    theirs, inputs = save(tmp_path, shape, **settings), images(1, 448, 224)  # wide enough for cells at the border
    config = json.loads((tmp_path / "config.json").read_text())
    config.pop("reg_scale", None)  # the stored tensor decides
    (tmp_path / "config.json").write_text(json.dumps(config | {"dilation": None}))
    out = theirs(inputs)
    assert largest_gap(imported(tmp_path).candidates(inputs), out, out.logits.sigmoid(), 448, 224) < 1e-3


@pytest.mark.parametrize("shape", ["rtdetr_r18_coco", "dfine_n_coco"])
@torch.no_grad()
def test_the_losses_agree_without_denoising(shape, tmp_path):
    theirs, inputs = save(tmp_path, shape, num_denoising=0, num_queries=40).train(), images(2, 192, 160)
    ours, wanted = imported(tmp_path).train(), theirs(inputs, labels=OBJECTS).loss_dict
    out = ours(inputs)
    if out.edges is not None:  # their D-FINE has no union of matches, and no loss on its last layer but one
        ours.head.union_matches, kept = False, [0, 1, 2, 4]
        out = out._replace(logits=out.logits[:, kept], boxes=out.boxes[:, kept], edges=out.edges[:, [0, 2]])
    losses = ours.head.loss(out, targets(192, 160))
    for name, other in {"loss_cls": "loss_vfl", "loss_bbox": "loss_bbox", "loss_iou": "loss_giou"}.items():
        total = sum(value for key, value in wanted.items() if key.startswith(other))
        assert float(losses[name]) == pytest.approx(float(total), rel=0.01), name


@torch.no_grad()
def test_the_losses_on_edges_agree_layer_by_layer(tmp_path):
    """Their model pairs each layer's edges with the boxes of the stage before, so their loss is called directly."""
    config = save(tmp_path, "dfine_n_coco", num_denoising=0, num_queries=40).config
    ours, labelled, theirs = imported(tmp_path), targets(160, 160), DFineLoss(config)
    out = ours(images(2, 160, 160))
    match = ours.head.assigner(None, labelled, out)
    shares, wanted = box_convert(out.boxes, "xyxy", "cxcywh") / 160, {"loss_fgl": 0, "loss_ddf": 0}
    for layer in range(3):
        stage = {"logits": out.logits[:, layer + 2], "pred_boxes": shares[:, layer + 2], "ref_points": shares[:, 1]}
        stage |= {"pred_corners": out.edges[:, layer].flatten(2), "teacher_corners": out.edges[:, 2].flatten(2)}
        own = theirs.loss_local(
            stage | {"teacher_logits": out.logits[:, 4]}, OBJECTS, theirs.matcher(stage, OBJECTS), 4
        )
        wanted = {name: total + float(own[name]) * theirs.weight_dict[name] for name, total in wanted.items()}
    assert list(map(float, ours.head.edge_losses(out, match).values())) == pytest.approx(
        list(wanted.values()), rel=1e-3
    )


@torch.no_grad()
def test_a_small_detr_agrees_in_outputs_and_losses(tmp_path):
    backbone = transformers.ResNetConfig(**RESNET_18, out_indices=[4])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
    theirs = random_model(transformers.DetrConfig(backbone_config=backbone, id2label=LABELS, num_queries=9, **sizes))
    theirs.save_pretrained(tmp_path)
    ours, inputs = imported(tmp_path), images(2, 150, 100)
    out, wanted = ours(inputs), theirs(inputs, labels=OBJECTS)
    torch.testing.assert_close(out.logits[:, -1], wanted.logits, atol=1e-3, rtol=0)
    losses = ours.head.loss(out._replace(logits=out.logits[:, -1:], boxes=out.boxes[:, -1:]), targets(150, 100))
    weighted = [wanted.loss_dict["loss_ce"], 5 * wanted.loss_dict["loss_bbox"], 2 * wanted.loss_dict["loss_giou"]]
    assert list(map(float, losses.values())) == pytest.approx(list(map(float, weighted)), rel=1e-3)


@pytest.mark.parametrize(("name", "millions"), [("rtdetr_r18_coco", 20), ("dfine_s_coco", 10), ("dfine_n_coco", 4)])
def test_a_recipe_has_the_published_number_of_parameters(name, millions):
    with torch.device("meta"):
        ours = Builder(load_config(name)).model({"classes": list(map(str, range(80)))})
        config = SHAPES[name](num_labels=80, tie_word_embeddings=False, freeze_backbone_batch_norms=False)
        theirs = transformers.AutoModelForObjectDetection.from_config(config).model
    count = sum(each.numel() for each in ours.parameters())
    # They keep a row for padding and D-FINE's two constants.
    spare = config.d_model + (0 if name.startswith("rtdetr") else 2)
    assert count == sum(each.numel() for each in theirs.parameters()) - spare
    assert round(count / 1e6) == millions


@pytest.mark.parametrize("count", [2, pytest.param(50, marks=pytest.mark.long)])
@torch.no_grad()
def test_the_published_detr_agrees_on_photographs(count, public_data):
    files = sorted((public_data / "coco-tiny/val2017").glob("*.jpg"))[:count]
    ours, compared = toolbox.load(DETR, "cpu"), 0
    folder = Path(try_to_load_from_cache(DETR, "config.json")).parent
    processor, theirs = (
        kind.from_pretrained(folder) for kind in (transformers.AutoImageProcessor, transformers.DetrForObjectDetection)
    )
    for file in files:
        image = Image.open(file).convert("RGB")
        out = theirs(**processor(image, return_tensors="pt"))
        wanted = processor.post_process_object_detection(out, 0.1, [image.size[::-1]])[0]
        [found] = ours(file, score_thr=0.09)
        if not len(found):
            assert not len(wanted["boxes"])
            continue
        boxes = wanted["boxes"].clamp(torch.zeros(4), torch.tensor(image.size * 2))
        gaps, nearest = torch.cdist(boxes, torch.as_tensor(found.boxes), p=float("inf")).min(1)
        assert (gaps < 0.1).all()
        assert ((torch.as_tensor(found.scores)[nearest] - wanted["scores"]).abs() < 1e-3).all()
        names = [found.labels[index] for index in nearest]
        assert names == [theirs.config.id2label[label] for label in wanted["labels"].tolist()]
        compared += len(names)
    assert compared > 2 * count
