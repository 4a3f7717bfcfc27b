"""Exporting takes some 20 s a model, so the default run has one of each kind of graph, and `long` every family."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from convert.mmdet import foreign
from PIL import Image

import toolbox
from toolbox.apis.exporting import in_frame, probe_images
from toolbox.config import load_config, shipped_configs
from toolbox.data.seeding import Draw
from toolbox.data.transforms import Pipeline
from toolbox.engine.builder import Builder
from toolbox.engine.checkpoint import serialise
from toolbox.models.necks import FPN
from toolbox.registry import NECKS
from toolbox.structures import Classification, Detections, Reading
from toolbox.tasks import task_named
from toolbox.tasks.detection.exported import count_same

FORBID = "import sys; sys.modules.update(dict.fromkeys(['toolbox', 'torch', 'cv2', 'onnx']))\n"
QUICK = ("oriented_rcnn", "crnn", "gap_classifier")
WITHOUT_LITE = {"detr": "detr_r50_coco", "rtdetr": "rtdetr_r18_coco"}
FAMILIES = sorted({file.parent.name for file in shipped_configs().values()})
SMALL_DETECTOR = {
    "model.backbone.base_channels": 8,
    "val_dataloader": {"dataset": {"pipeline": [{"type": "Resize", "scale": (200, 150)}]}},
}


def random_checkpoint(path, name, options):
    """With weights that make every score and box different."""
    config, facts = load_config(name, options), {"classes": ["a", "b", "é"]}
    torch.manual_seed(0)
    model = Builder(config).model(facts)
    for key, weight in model.named_parameters():
        if "head" in key and weight.ndim > 1:
            torch.nn.init.normal_(weight, std=(0.3 if "reg" in key else 1) / weight[0].numel() ** 0.5)
    sections = {"state_dict": model.state_dict(), "config": config, "facts": facts, "meta": {}}
    path.write_bytes(serialise({"format_version": 1, **sections}))
    return path


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    from toolbox.cli import main

    folder = tmp_path_factory.mktemp("exported")

    def exported(family, **more):
        checkpoint, out = (folder / f"{family}{len(more)}{suffix}" for suffix in (".pth", ".onnx"))
        if not out.exists():
            options = {} if family in ("crnn", "gap_classifier") else SMALL_DETECTOR
            name = WITHOUT_LITE.get(family, f"{family}_lite")
            if family == "dinov2":
                options = {"model.backbone.out_indices": (0, 1), "val_dataloader": options["val_dataloader"]}
            random_checkpoint(checkpoint, name, options | more)
            assert main(["export", str(checkpoint), str(out)]) == 0
        return checkpoint, out

    return exported


def disagreement(expected, found):
    task = {Detections: "detection", Reading: "text", Classification: "classification"}[type(expected)]
    return task_named(task).difference(expected, found)


def assert_agree(checkpoint, out):
    models = toolbox.load(checkpoint), toolbox.load(out)
    detects = models[0].model.task == "detection"
    batch, tall, square = probe_images([(160, 120)] * 3), *probe_images([(90, 250), (128, 128)])
    for images in (batch, [tall], [square]):
        for expected, found in zip(*(model(images, 0.0 if detects else None) for model in models), strict=True):
            assert disagreement(expected.answer, found.answer) is None
            if detects:  # with no threshold, every image is crowded
                assert count_same(expected.detections, found.detections) >= 0.97 * len(expected) > 15

    blank = np.full((120, 160, 3), 128, np.uint8)
    (expected,), (found,) = (model(blank, 0.0 if detects else None) for model in models)
    if detects:  # many of its boxes have one score, and any of those may win
        assert found.scores[0] == pytest.approx(expected.scores[0], abs=1e-4)
        assert [len(model(blank, 1.0)[0]) for model in models] == [0, 0]
    else:
        assert disagreement(expected.answer, found.answer) is None


@pytest.mark.parametrize("family", [pytest.param(f, marks=() if f in QUICK else pytest.mark.long) for f in FAMILIES])
def test_onnxruntime_agrees_with_pytorch(export, family):
    checkpoint, out = export(family)
    assert_agree(checkpoint, out)
    model = onnx.load(out)
    onnx.checker.check_model(model)
    assert [(opset.domain, opset.version) for opset in model.opset_import] == [("", 18)]
    assert json.loads({entry.key: entry.value for entry in model.metadata_props}["classes"]) == ["a", "b", "é"]
    assert str(Path(toolbox.__file__).parent).encode() not in out.read_bytes()


@pytest.mark.long
def test_fast_nms_is_exported_too(export):
    assert_agree(*export("yolov3", **{"model.test_cfg.nms.type": "fast_nms"}))


@pytest.fixture(scope="module")
def out(trained, tmp_path_factory):
    toolbox.apis.exporting.export(trained.checkpoint, file := tmp_path_factory.mktemp("tiny") / "model.onnx")
    return file


def test_an_exported_file_is_tested_and_predicted_with_as_its_checkpoint_is(trained, out, scenes, tmp_path, tbx):
    scores = json.loads(tbx("test", out, "--json", "--report", tmp_path / "report.html")[1])
    assert scores["mAP"] == pytest.approx(trained.metrics["mAP"], abs=0.002)
    assert scores["mAP"] > 0
    flags = scenes / "val", "--json", "--score-thr", 0.1, "--tile", 64
    ours, theirs = (
        [json.loads(x) for x in tbx("predict", m, *flags)[1].splitlines()] for m in (trained.checkpoint, out)
    )
    assert [len(line["detections"]) for line in theirs] == [len(line["detections"]) for line in ours] != [0] * 5
    status, _, errors = tbx("test", out, "--cfg-options", "model.test_cfg.max_per_img=3")
    assert status == 2 and "Give these settings to `tbx export`" in errors


def test_the_five_lines_give_what_predict_gives_with_nothing_of_ours(trained, out, scenes, tmp_path):
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    lines = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    script = f"{FORBID}{lines}\nimport json; print(json.dumps([each[0].tolist() for each in (boxes, scores, labels)]))"
    (tmp_path / "model.onnx").symlink_to(out)
    predictor, total = toolbox.load(trained.checkpoint), 0
    for file, size in zip(
        sorted((scenes / "val").glob("*.*g")), [(80, 64), (50, 41), (131, 100), (1003, 777)], strict=False
    ):
        Image.open(file).resize(size).save(tmp_path / "photo.jpg")
        printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path).splitlines()[-1]
        (boxes, scores, labels), (expected,) = json.loads(printed), predictor(tmp_path / "photo.jpg")
        assert np.reshape(boxes, (-1, 4)) == pytest.approx(expected.boxes, abs=1)
        assert scores == pytest.approx(expected.scores, abs=0.01) and labels == expected.detections.labels.tolist()
        total += len(expected)
    assert total > 3


def test_rotated_boxes_come_back_in_the_pixels_that_were_given(export):
    checkpoint, out = export("oriented_rcnn")
    (image,), session = probe_images([(400, 300)]), onnxruntime.InferenceSession(out)
    image = image[::2, ::2].repeat(2, 0).repeat(2, 1)  # which every way of halving gives the same pixels for
    boxes, scores, labels = session.run(None, {"images": image[None], "score_thr": np.array(0, np.float32)})
    (expected,) = toolbox.load(checkpoint)(image, 0.0)
    found = Detections(*(torch.tensor(each[0]) for each in (boxes, scores, labels)))
    assert count_same(expected.detections, found) >= 0.95 * max(len(expected), len(found)) > 5
    assert (boxes[..., 2] >= boxes[..., 3]).all() and np.abs(boxes[..., 4]).max() <= np.pi / 2


def test_a_fixed_graph_runs_in_openvino_and_takes_8_bits(trained, scenes, tmp_path, tbx):
    import openvino

    out, image = tmp_path / "a.onnx", np.array(Image.open(sorted((scenes / "val").glob("*.*g"))[0]))
    status, printed, errors = tbx(
        "export", trained.checkpoint, out, "--fixed", "80x64", "--int8", "--max-loss", 0.05, "--json"
    )
    assert status == 0, errors
    trade, graph = json.loads(printed), onnx.load(out).graph
    assert trade["float"]["mAP"] == pytest.approx(trained.metrics["mAP"], abs=0.005)
    assert trade["float"]["mAP"] - 0.05 <= trade["int8"]["mAP"] == toolbox.evaluate(out)["mAP"]
    operators = {node.op_type for node in graph.node}
    assert "QuantizeLinear" in operators and operators.isdisjoint({"Loop", "If", "NonMaxSuppression", "NonZero"})
    assert [node.op_type for node in graph.node if "images" in node.input] == ["Cast"]
    assert all(side.dim_value for each in (*graph.input, *graph.output) for side in each.type.tensor_type.shape.dim)
    theirs = openvino.Core().compile_model(out, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(image[None])
    (expected,) = toolbox.load(out)(image, 0.05)
    assert theirs["scores"][0, 0] == pytest.approx(expected.scores[0], abs=0.03)


@pytest.mark.parametrize(
    ("name", "frame"), [("fcos_lite", "Letterbox"), ("dfine_s_coco", "Resize"), ("gap_classifier_r18", "Resize")]
)
def test_a_fixed_frame_stretches_if_the_model_learnt_so(name, frame):
    shift = {"type": "ShiftBoxes", "offset": (1, 1)}
    steps = in_frame([*load_config(name)["val_dataloader"]["dataset"]["pipeline"], shift], (96, 64))
    assert [step["type"] for step in steps] == [frame, "ShiftBoxes"]
    assert Pipeline(steps).output_size((500, 500), Draw(0)) == (96, 64)


def test_the_script_of_version_0_1_0_keeps_working(export, tmp_path):
    checkpoint, out = export("oriented_rcnn")
    script = FORBID + Path(__file__).with_name("script_of_0_1_0.txt").read_text().replace("0.3", "0.0")
    Image.fromarray(probe_images([(100, 75)])[0]).save(photo := tmp_path / "photo.png")
    lines = subprocess.check_output([sys.executable, "-c", script, out, photo], text=True).splitlines()

    (expected,), rows = toolbox.load(checkpoint)(photo, 0.0), [json.loads(line) for line in lines]
    boxes, scores = (torch.tensor([row[key] for row in rows]) for key in ("box", "score"))
    # The two libraries round a resized pixel differently, which random weights make much of.
    iou, match = toolbox.ops.box_iou_rotated(expected.detections.boxes, boxes).max(1)
    assert len(expected) > 5 and (iou > 0.9).float().mean() > 0.6
    assert (scores[match] - expected.detections.scores)[iou > 0.9].abs().median() < 0.01


@NECKS.register_module()
class TwoFacedFPN(FPN):
    def forward(self, maps):
        return tuple(x * (-1 if torch.compiler.is_exporting() else 1) for x in super().forward(maps))


@pytest.mark.long
def test_an_export_that_disagrees_writes_nothing(tmp_path, tbx):
    checkpoint = random_checkpoint(tmp_path / "a.pth", "fcos_lite", SMALL_DETECTOR | {"model.neck.type": "TwoFacedFPN"})
    status, _, errors = tbx("export", checkpoint, tmp_path / "a.onnx")
    assert status == 1 and "disagrees with PyTorch" in errors
    assert not (tmp_path / "a.onnx").exists()


def test_the_comparison_notices_each_kind_of_difference():
    def found(box=(10, 10, 8, 4, 0.0), score=0.5, label=0):
        return Detections(torch.tensor([box]), torch.tensor([score]), torch.tensor([label]))

    assert disagreement(found(), found((10, 10, 4, 8, np.pi / 2))) is None
    for other in (
        found((10.2, 10, 8, 4, 0)),
        found((10, 10, 8, 4, 0.1)),
        found(score=0.51),
        found(label=1),
        found()[:0],
    ):
        assert disagreement(found(), other) == disagreement(other, found()) == "0 of 1 detections are the same"
    assert disagreement(Reading("a", 0.5), Reading("b", 0.5))
    assert disagreement(Classification(np.array([0.5, 0.5])), Classification(np.array([0.4, 0.6])))


def with_foreign_operator(model):
    model.graph.node[0].domain = "ai.onnx.contrib"


def with_outside_weights(model):
    model.graph.initializer[0].external_data.add(key="location", value="weights.bin")


def with_newer_format(model):
    entry = next(entry for entry in model.metadata_props if entry.key == "toolbox")
    entry.value = json.dumps(json.loads(entry.value) | {"format_version": 2})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_foreign_operator, "operators that are not standard"),
        (with_outside_weights, "weights from other files"),
        (with_newer_format, "Upgrade the toolbox"),
        (lambda model: model.ClearField("metadata_props"), "`tbx export` did not write it"),
        (lambda model: model.graph.ClearField("node"), "onnxruntime cannot open it"),
        (lambda model: model.SerializeToString()[:999], "cut short"),
    ],
)
def test_a_strange_file_is_refused(export, scenes, tmp_path, tbx, change, message):
    model = onnx.load(export("gap_classifier")[1])
    (file := tmp_path / "strange.onnx").write_bytes(change(model) or model.SerializeToString())
    status, _, errors = tbx("predict", file, scenes / "val", "--json")
    assert status == 2 and errors.startswith(f"error: {file}: ") and message in errors


@pytest.mark.long
def test_an_imported_detector_keeps_its_colours_its_scores_and_its_clipping(tmp_path, tbx):
    many = {"model": {"test_cfg": {"max_per_img": 40}}}
    assert tbx("import", *foreign.write(tmp_path, "fcos", many), tmp_path / "out.pth")[0] == 0
    assert tbx("export", tmp_path / "out.pth", tmp_path / "out.onnx")[0] == 0
    assert_agree(tmp_path / "out.pth", tmp_path / "out.onnx")
