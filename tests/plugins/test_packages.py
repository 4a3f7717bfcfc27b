"""Real packages, built and installed by pip into folders of their own, so that no other test sees their names."""

import ast
import json
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from importlib import import_module
from pathlib import Path

import pytest
from runs import free_port

from toolbox import testing

ROOT = Path(__file__).parents[2]
EXAMPLES = sorted(file.parent for file in ROOT.glob("plugins/*/pyproject.toml"))
TUTORIAL = (ROOT / "docs/plugins.md").read_text("utf-8")
LITTER = shutil.ignore_patterns(".*", "work_dirs", "build", "*.egg-info", "__pycache__")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check", "--quiet")


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)


def run(*command, cwd, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path)), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_examples_a_new_package_and_the_tutorial_install_and_pass_their_tests(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [shlex.split(line) for block in blocks(TUTORIAL, "sh") for line in block.splitlines()]
    new, *commands = (words[1:] for words in lines if words[0] == "tbx")
    for words in (new, ["plugin", "new", "Un_edited-2"]):  # in this process, another test may have taken the name
        run(sys.executable, "-m", "toolbox", *words, cwd=".", path=[ROOT])
    assert blocks(TUTORIAL, "toml")[0] in Path("my-parts/pyproject.toml").read_text()
    for block in blocks(TUTORIAL, "python"):
        Path(block.splitlines()[0].removeprefix("# ")).write_text(block)
    packages = ["my-parts", "Un_edited-2", *(shutil.copytree(each, each.name, ignore=LITTER) for each in EXAMPLES)]
    run(sys.executable, "-m", "pip", "install", *OFFLINE, "--target", "site", *(f"./{p}" for p in packages), cwd=".")

    for words in commands:
        words[:] = [str(scenes) if word == "PATH" else word for word in words]
        words += ["--iters", "1", "--batch-size", "2"] if words[0] == "train" else []
    for example in EXAMPLES:
        Path(f"{example.name}.py").write_text(blocks((example / "README.md").read_text(), "python")[0])
        commands.append(["config", f"{example.name}.py"])
    script = f"from toolbox.cli import main\ndef test_commands():\n    assert not any(map(main, {commands}))\n"
    Path("test_commands.py").write_text(script)
    tests = ["test_commands.py", *(f"{package}/tests" for package in packages)]
    output = run(sys.executable, "-m", "pytest", "-rpf", "--rootdir=.", *tests, cwd=".", path=[tmp_path / "site", ROOT])
    assert [each for each in tests if f"\nPASSED {each}" not in output] == [] and "skipped" not in output, output
    assert Path("work/last.pth").exists()


def test_the_examples_import_only_what_the_docs_offer():
    offered = {
        module: set(re.findall(r"`(\w+)`", names))
        for module, names in re.findall(r"^\| `(toolbox[\w.]*)` \| (.*) \|$", TUTORIAL, re.MULTILINE)
    }
    for module, names in offered.items():
        assert names <= set(getattr(import_module(module), "__all__", dir(import_module(module)))), module
    imports = [
        (node.module, alias.name)
        for file in ROOT.glob("plugins/*/src/**/*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "toolbox"
        for alias in node.names
    ]
    assert imports and [(module, name) for module, name in imports if name not in offered.get(module, ())] == []
    assert all(f"`{name}(" in TUTORIAL for name in testing.__all__)


@pytest.mark.parametrize(
    "name", ["", "1st", "my parts", "a/b", "../up", "é", "a--b", "a-", "a.b", "{{x}}", "a\n", "x" * 65]
)
def test_an_odd_name_is_refused(tbx, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    status, _, errors = tbx("plugin", "new", name)
    assert status == 2 and "cannot name a package" in errors and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["class", "json", "Torch", "toolbox", "det-toolbox", "pillow", "tests"])
def test_a_name_that_would_shadow_another_is_refused(tbx, tmp_path, name):
    status, _, errors = tbx("plugin", "new", name, "--out", tmp_path / "new")
    assert status == 2 and "is taken" in errors and not list(tmp_path.iterdir())


def test_nothing_is_overwritten(tbx, tmp_path):
    folder = tmp_path / "two words/mine"
    status, output, _ = tbx("plugin", "new", "mine", "--out", folder)
    assert status == 0 and shlex.split(output.splitlines()[-1]) == ["pytest", str(folder)]
    assert tomllib.loads((folder / "pyproject.toml").read_text())["project"]["name"] == "mine"
    (folder / "README.md").write_text("my notes")
    (tmp_path / "link").symlink_to("nowhere")
    for out in (folder, folder / "README.md", folder / "README.md/below", tmp_path / "link"):
        status, _, errors = tbx("plugin", "new", "mine", "--out", out)
        assert status == 2 and f"error: {out}: " in errors
    assert (folder / "README.md").read_text() == "my notes"


@pytest.mark.long
def test_from_wheels_a_plugins_config_trains_on_two_processes_with_spawned_workers(scenes, tmp_path):
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=LITTER)
    projects = [source, *(source / each.relative_to(ROOT) for each in EXAMPLES)]
    run(sys.executable, "-m", "pip", "wheel", *OFFLINE, "--wheel-dir", "wheels", *projects, cwd=tmp_path)
    shutil.rmtree(source)
    venv.create(tmp_path / "venv")
    python, command = tmp_path / "venv/bin/python", tmp_path / "venv/bin/tbx"
    pip = (sys.executable, "-m", "pip", "--python", python, "install", *OFFLINE)
    run(*pip, *tmp_path.glob("wheels/*.whl"), cwd=tmp_path)
    # torch and the rest are borrowed. The .pth files beside them, such as an editable toolbox's, are not read.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    where = "import toolbox; print(toolbox.__file__)"
    assert Path(run(python, "-c", where, cwd=tmp_path).strip()).resolve().is_relative_to(packages.resolve())

    (tmp_path / "both.py").write_text(
        "_base_ = 'toolbox_gfl::gfl_bifpn_lite.py'\n"
        "model = dict(backbone=dict(_delete_=True, type='LSKNet', embed_dims=[8] * 4, depths=[1] * 4))\n"
        "loader = dict(num_workers=1, multiprocessing_context='spawn', dataset=dict(pipeline=[]))\n"
        "train_dataloader = val_dataloader = loader\n"
        "custom_hooks = [dict(type='SmallObjectHook', min_side=100)]\n"
    )
    torchrun = ("-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1")
    training = ("train", "both.py", "--data", scenes, "--work-dir", "work", "--iters", 10, "--launcher", "pytorch")
    run(python, *torchrun, "--master-port", free_port(), "-m", "toolbox", *training, cwd=tmp_path)
    log = (tmp_path / "work/train.log").read_text()
    assert "2 process" in log and "loss_dfl" in log and "under 100 px across" in log

    predict = ("predict", "work/last.pth", next(scenes.glob("val/*.jpg")), "--json", "--score-thr", 0.001)
    assert json.loads(run(command, *predict, cwd=tmp_path))["detections"]
    run(command, "plugin", "new", "from-a-wheel", cwd=tmp_path)
    run(*pip, "./from-a-wheel", cwd=tmp_path)
    assert "4 passed" in run(python, "-m", "pytest", cwd=tmp_path / "from-a-wheel")
