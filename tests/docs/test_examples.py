"""Every example in the manual is run, page by page, in a folder that holds the files which the pages name."""

import ast
import re
import shlex
import shutil
import sys
from pathlib import Path

import cv2
import pytest
from data.maps import write_scene
from PIL import Image
from runs import TINY

import toolbox
from toolbox.apis import configured, profiling, training
from toolbox.cli import build_parser, main
from toolbox.config import apply_overrides, load_config
from toolbox.config.keys import DEFAULTS
from toolbox.data.io.images import find_images, read_image
from toolbox.data.synthetic import write_scenes
from toolbox.engine.builder import Builder
from toolbox.registry import BACKBONES, KINDS
from toolbox.tasks import plans

ROOT = Path(__file__).parents[2]
PAGES = {page.relative_to(ROOT).as_posix(): page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
RECIPE_PAGES = {page.relative_to(ROOT).as_posix(): page for page in sorted(ROOT.glob("configs/*/README.md"))}
# These need an installed package, real weights or an export, and have tests of their own that read or mirror the page.
ELSEWHERE = {
    "docs/plugins.md": ("sh", "python"),
    "docs/extending.md": ("python",),
    "docs/deployment.md": ("sh", "python"),
    "docs/darknet.md": ("sh",),
    "docs/mmdetection.md": ("sh",),
    "docs/transformers.md": ("sh",),
}


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def commands(text):
    lines = (shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines())
    return [[word for word in line[1:] if word != "&"] for line in lines if line[:1] == ["tbx"]]


@pytest.mark.parametrize("name", PAGES | RECIPE_PAGES)
def test_every_command_has_flags_that_exist_and_a_config_that_does(name):
    for language, text in blocks((PAGES | RECIPE_PAGES)[name]):
        for words in commands(text) if language == "sh" else ():
            arguments = build_parser().parse_args(words)
            if words[0] == "train" and "." not in (arguments.config or ".") and name != "docs/plugins.md":
                assert load_config(arguments.config)["model"]


@pytest.fixture(scope="module")
def users_files(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    data = write_scenes(home / "path/to/dataset", {"train": 4, "val": 2, "test": 2}, size=(96, 64))
    write_scenes(home / "scenes", {"train": 2, "val": 1}, size=(500, 200), rotated=True)
    shutil.copytree(data, home / "DATA")
    (home / "predictions.json").write_text("[]")
    picture = read_image(find_images(data)[0])
    names = ["photo.jpg", "a.jpg", "b.jpg", "scene.tif", "photos/a.jpg", "new/1.jpg", "data/dota/test/images/P1.png"]
    names += [f"plates/{first}{rest}.png" for first in ("AB", "C7", "X") for rest in ("93K", "4TQ", "Z18M", "R5")]
    names += [f"parts/{kind}/{number}.jpg" for kind in ("bolt", "nut") for number in range(6)]
    for number, name in enumerate(names):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture + number).save(home / name)
    writer = cv2.VideoWriter(str(home / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 5, (96, 64))
    writer.write(picture), writer.release()
    return home


def in_seconds(config, options=None):
    """The config with a narrow backbone that downloads nothing, for one step."""
    settings = load_config(config, options)
    small = {"global_batch_size": 2, "train_dataloader.num_workers": 0, "val_dataloader.num_workers": 0}
    small |= {"train_cfg": {"_delete_": True, "max_iters": 1}, "param_scheduler": None}
    if settings["model"]["backbone"]["type"] == "ResNet" and config != TINY:
        small |= {"model.backbone.base_channels": 8, "model.backbone.init_cfg": None}
    if settings["model"]["backbone"]["type"] == "DINOv2":
        small |= {"model.backbone.out_indices": (0,), "model.backbone.init_cfg": None}
    return apply_overrides(settings, small | {"default_hooks.visualization": None})


@pytest.fixture
def sandbox(users_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(users_files, tmp_path / "home"))
    for module in (training, profiling, configured, plans):
        monkeypatch.setattr(module, "load_config", in_seconds)
    monkeypatch.setattr("toolbox.engine.costs.TIMED_SECONDS", 0)
    monkeypatch.setattr(sys, "path", [str(Path.cwd()), *sys.path])
    monkeypatch.delitem(sys.modules, "my_parts", raising=False)
    for registry in KINDS.values():  # what an example registers is forgotten afterwards
        registry.names()
        for table in ("_module_dict", "_claims"):
            monkeypatch.setattr(registry, table, dict(getattr(registry, table, {})), raising=False)
    yield
    sys.modules.pop("my_parts", None)


def run_python(text, names, trained):
    assigned = {node.targets[0].id for node in ast.parse(text).body if is_plain_assignment(node)}
    if file := re.match(r"# (\w+\.py)", text):
        Path(file[1]).write_text(text)
    elif "_base_" in assigned or assigned & DEFAULTS.keys():
        Path("example.py").write_text(
            text if "_base_" in assigned else f"_base_ = 'toolbox::fcos/fcos_lite.py'\n{text}"
        )
        Builder(load_config("example.py")).check()
    else:
        exec(text, names)
        if assigned == {"backbone"}:
            assert BACKBONES.build(names["backbone"]).strides


def is_plain_assignment(node):
    return isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)


@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if blocks(page)])
def test_the_examples_run(name, sandbox, trained, capsys):
    examples = [(language, text) for language, text in blocks(PAGES[name]) if language not in ELSEWHERE.get(name, ())]
    page = "".join(text for _, text in examples)
    if not re.search(r"work.dir.{1,2}work", page):
        toolbox.train(TINY, "path/to/dataset", "work")
    if "site/" in page:
        write_scene(Path("site"), size=(200, 150))
        shutil.copy("site/scene.tif", "scene.tif")
    for run in re.findall(r"work_dirs/[ab]\b", page):
        shutil.copytree("work", run)
    if "reader/best.pth" in page:
        toolbox.train("crnn_lite", "plates", "reader")
        shutil.copy(trained.checkpoint, "plates/best.pth")
    names = {"__name__": "example", "toolbox": toolbox, "image": read_image("photo.jpg")}
    names["detector"] = toolbox.load(trained.checkpoint)
    names["detect"] = lambda image: toolbox.load(trained.checkpoint)(image)[0].detections
    for language, text in examples:
        if language == "python":
            run_python(text, names, trained)
        for words in commands(text) if language == "sh" else ():
            assert main(words) == 0, f"tbx {shlex.join(words)}\n{capsys.readouterr().err}"
