"""Plugins that are installed by hand-made metadata, and forgotten again after each test."""

import importlib
import logging
import re
import sys
import textwrap

import pytest
import torch
from runs import TINY

import toolbox
from toolbox import catalogue
from toolbox.config import load_config
from toolbox.errors import InputError
from toolbox.plugins import installed_plugins
from toolbox.registry import KINDS, LOSSES, NECKS

HEADER = """
from toolbox.models.losses import L1Loss
from toolbox.models.necks import FPN
from toolbox.registry import LOSSES, NECKS, TRANSFORMS
"""


def loss(name, **options):
    return f"LOSSES.register_module({name!r}, module=type({name!r}, (L1Loss,), {{}}), **{options})\n"


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.registered = {kind: (registry.names(), dict(registry._claims)) for kind, registry in KINDS.items()}
        self.targets = {kind: dict(registry.module_dict) for kind, registry in KINDS.items()}

    def install(self, package, source, version="1.0", files=None):
        module = package.replace("-", "_")
        files = {f"{module}/{name}": text for name, text in {"__init__.py": HEADER + source, **(files or {})}.items()}
        files[f"{module}.dist-info/METADATA"] = f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}\n"
        files[f"{module}.dist-info/entry_points.txt"] = f"[toolbox.plugins]\n{module} = {module}\n"
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        self.restart()

    def uninstall(self, package):
        (self.folder / f"{package.replace('-', '_')}.dist-info/entry_points.txt").unlink()
        self.restart()

    def restart(self):
        """As in a new process."""
        for name in [name for name in sys.modules if name.startswith("plug_")]:
            del sys.modules[name]
        for kind, registry in KINDS.items():
            registry._claims, registry._module_dict = dict(self.registered[kind][1]), dict(self.targets[kind])
        importlib.invalidate_caches()
        installed_plugins.cache_clear()


@pytest.fixture
def site(tmp_path, monkeypatch):
    load_config(TINY)  # its parts are imported once, so they must be among those that are kept
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    site = Site(tmp_path)
    yield site
    site.restart()


def test_list_shows_packages_summaries_and_arguments(site, tbx):
    source = '''
        @LOSSES.register_module()
        class Mine(L1Loss):
            """Does little (Me et al. 2020). And more.

            The details."""

            def __init__(self, box_type, power: float, mode: "Literal['a.b']" = "a.b", **others): ...
    '''
    site.install("plug-a", textwrap.dedent(source) + loss("Bare"), files={"configs/x/mine.py": '"""My recipe."""'})
    everything = tbx("list")[1]
    assert re.search(r"^  Mine +plug-a +Does little \(Me et al. 2020\)$", everything, re.MULTILINE)
    assert re.search(r"^  Bare +plug-a$", everything, re.MULTILINE)
    assert re.search(r"^  mine +plug-a +My recipe$", everything, re.MULTILINE)
    assert re.search(r"^  SGD +det-toolbox +\w", everything, re.MULTILINE)
    assert tbx("list", "loss", "Mine")[1].splitlines() == [
        "Mine, from plug-a (plug_a)",
        "",
        "Does little (Me et al. 2020). And more.",
        "",
        "The details.",
        "",
        "Arguments:",
        "  power        required  float",
        "  mode         = 'a.b'   Literal['a.b']",
        "  loss_weight  = 1.0     float",
        "",
        "Worked out for you: box_type.",
    ]
    assert "(plug_a::x/mine.py)" in tbx("list", "configs", "mine")[1]
    assert re.search(r"norm_cfg += None +dict \| None", tbx("list", "necks", "FPN")[1])
    assert ".. math::" not in tbx("list", "optimizers", "SGD")[1]
    status, _, errors = tbx("list", "losses", "Mien")
    assert status == 2 and "Did you mean 'Mine'?" in errors


def test_what_the_catalogue_calls_inferred_is_what_a_config_cannot_set(tbx):
    places = {"necks": "model.neck", "heads": "model.head", "losses": "model.head.loss_bbox"}
    for kind, name in (("necks", "FPN"), ("heads", "FCOSHead"), ("losses", "GIoULoss")):
        (entry,) = (each for each in catalogue.entries(kind) if each.name == name)
        inferred = [argument.name for argument in entry.arguments if argument.inferred]
        assert inferred
        for key in inferred:
            assert "worked out for you" in tbx("config", TINY, "--cfg-options", f"{places[kind]}.{key}=1")[2]


@pytest.mark.parametrize("fault", ["import plug_absent", "raise SystemExit(3)", "def (", loss("Half")[:-1] + "; 1 / 0"])
def test_a_broken_plugin_is_named_and_leaves_nothing_behind(site, tbx, fault):
    ours = LOSSES.get("L1Loss")
    early = {"early.py": HEADER + loss("Early") + loss("L1Loss", force=True)}
    site.install("plug-a", f"import plug_a.early\nimport plug_b\n{fault}\n", files=early)
    site.install("plug-b", loss("Whole"))
    status, output, errors = tbx("list", "losses")
    assert status == 0 and errors.count("warning: Plugin 'plug_a' of plug-a failed to load") == 1
    assert re.search("Whole +plug-b", output) and "plug-a" not in output
    assert LOSSES.get("L1Loss") is ours and LOSSES.get("Early") is None
    assert tbx("config", TINY)[0] == 0
    assert "may be in plug-a" in tbx("config", TINY, "--cfg-options", "model.head.loss_bbox.type=Early")[2]


@pytest.mark.parametrize(("name", "first"), [("Twice", "plug-a"), ("SmoothL1Loss", "det-toolbox")])
def test_a_name_taken_twice_is_an_error_that_names_both_packages(site, tbx, name, first):
    site.install("plug-a", loss("Twice") if first == "plug-a" else "")
    site.install("plug-b", loss(name) + loss("Other"))
    message = rf"error: The loss '{name}' is registered by {first} \(in .*\) and by plug-b \(in plug_b\)"
    for command in (["list"], ["config", TINY, "--cfg-options", f"model.head.loss_bbox.type={name}"]):
        status, _, errors = tbx(*command)
        assert status == 2 and re.search(message, errors)
    assert tbx("config", TINY, "--cfg-options", "model.head.loss_bbox.type=Other")[0] == 0


@pytest.mark.parametrize("forcing", ["plug-a", "plug-b"])
def test_force_wins_whichever_plugin_loads_first(site, forcing):
    for package in ("plug-a", "plug-b"):
        site.install(package, loss("Twice", force=package == forcing))
    assert [claim.package for claim in LOSSES.claims("Twice")] == [forcing]
    assert LOSSES.get("Twice").__module__ == forcing.replace("-", "_")


def test_a_script_clashes_at_once_unless_it_forces_or_runs_again(site):
    site.install("plug-a", loss("Theirs"))
    cell = {"__name__": "notebook"}
    with pytest.raises(InputError, match=r"by plug-a \(in plug_a\) and by notebook\."):
        exec(HEADER + loss("Theirs"), cell)
    exec(loss("Theirs", force=True) + loss("Mine") + loss("Mine"), cell)
    assert LOSSES.get("Theirs").__module__ == LOSSES.get("Mine").__module__ == "notebook"


def test_a_plugin_that_is_imported_first_still_owns_its_names(site):
    site.install("plug-a", "import torch\nLOSSES.register_module(module=torch.nn.HuberLoss)\nLOSSES.names()\n")
    importlib.import_module("plug_a")
    assert [claim.package for claim in LOSSES.claims("HuberLoss")] == ["plug-a"]


def test_a_plugins_configs_are_found_without_importing_it(site, tmp_path):
    def recipe(size):
        return f"_base_ = 'toolbox::fcos/fcos_lite.py'\nglobal_batch_size = {size}"

    configs = {"configs/own.py": recipe(5), "configs/both.py": recipe(6), "configs/fcos_lite.py": recipe(7)}
    site.install("plug-a", "", files=configs)
    site.install("plug-b", "", files={"configs/both.py": recipe(8), "configs/_base_/own.py": ""})
    (tmp_path / "mine.py").write_text("_base_ = 'plug_a::own.py'")
    names = ["own", tmp_path / "mine.py", "plug-a::own.py", "plug_b::both.py", "fcos_lite", "plug_a::fcos_lite.py"]
    assert [load_config(name)["global_batch_size"] for name in names] == [5, 5, 5, 8, 4, 7]
    assert "plug_a" not in sys.modules
    for name, message in {
        "both": "Write plug_a::both.py or plug_b::both.py",
        "onw": "Did you mean 'own'",
        "plug_a::onw.py": "Did you mean 'plug_a::own.py'",
        "elsewhere::own.py": "no package named 'elsewhere' is installed",
    }.items():
        with pytest.raises(InputError, match=message):
            load_config(name)


PARTS = """
from toolbox.data.transforms import Resize
NECKS.register_module("TheirNeck", module=FPN)
TRANSFORMS.register_module("TheirResize", module=Resize)
"""


def test_a_checkpoint_says_which_plugin_it_needs(site, scenes, tmp_path, tbx):
    site.install("plug-a", PARTS, version="1.2")
    site.install("plug-b", loss("TheirLoss"))
    options = {
        "model.neck.type": "TheirNeck",
        "model.head.loss_bbox.type": "TheirLoss",
        "val_dataloader.dataset.pipeline.0.type": "TheirResize",
        "default_hooks.visualization": None,
    }
    checkpoint = toolbox.train(TINY, scenes, tmp_path / "run", iters=1, cfg_options=options).checkpoint
    assert torch.load(checkpoint, weights_only=True)["meta"]["plugins"] == [
        {"kind": "losses", "name": "TheirLoss", "package": "plug-b", "version": "1.0"},
        {"kind": "necks", "name": "TheirNeck", "package": "plug-a", "version": "1.2"},
        {"kind": "transforms", "name": "TheirResize", "package": "plug-a", "version": "1.2"},
    ]
    predict = ("predict", checkpoint, next(scenes.glob("val/*.jpg")), "--json")
    site.uninstall("plug-b")
    assert tbx(*predict)[0] == 0

    site.uninstall("plug-a")
    for command, part in (
        (predict, "neck 'TheirNeck'"),
        ((*predict, "--cfg-options", "model.neck.type=FPN"), "transform 'TheirResize'"),
        (("test", checkpoint), "transform 'TheirResize'"),
    ):
        status, _, errors = tbx(*command)
        assert status == 2 and f"{checkpoint}: its {part} needs the plugin plug-a 1.2. It is not installed" in errors
        assert "also used plug-b" in errors
    site.install("plug-a", PARTS + "import plug_absent")
    assert "plug-a 1.2. It is installed, but failed to load (ModuleNotFoundError" in tbx(*predict)[2]
    site.install("plug-a", "", version="2.0")
    assert "The installed version, 2.0, does not register that name" in tbx(*predict)[2]
    site.install("plug-c", PARTS)
    status, _, errors = tbx(*predict)
    assert status == 0 and "'TheirNeck' of the plugin plug-a, and runs here with that of plug-c" in errors


def changed(trained, file, neck="FPN", imports=None, **meta):
    checkpoint = torch.load(trained.checkpoint, weights_only=True)
    del checkpoint["meta"]["plugins"]
    checkpoint["meta"] |= meta
    checkpoint["config"]["model"]["neck"]["type"] = neck
    checkpoint["config"]["custom_imports"] = imports
    torch.save(checkpoint, file)
    return file


@pytest.mark.parametrize("meta", [{}, {"plugins": 3}, {"plugins": [None, {"kind": "necks", "name": ["Gone"]}]}])
def test_a_checkpoint_opens_without_a_usable_record(trained, tmp_path, meta, caplog):
    assert toolbox.load(changed(trained, tmp_path / "a.pth", **meta)).classes
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    with pytest.raises(InputError, match="'Gone' is not a registered neck.*Is a plugin missing"):
        toolbox.load(changed(trained, tmp_path / "b.pth", "Gone", **meta))


def test_a_module_that_a_checkpoint_names_is_imported_only_when_the_user_asks(trained, site, scenes, tmp_path, tbx):
    marker, image = tmp_path / "marker", next(scenes.glob("val/*.jpg"))
    (tmp_path / "plug_named.py").write_text(f"open({str(marker)!r}, 'w').close()\n{HEADER}{PARTS}")
    importlib.invalidate_caches()
    imports = {"imports": ["plug_named", "a b"], "folders": [str(tmp_path)]}
    record = [{"kind": "necks", "name": "TheirNeck", "package": "plug_named", "version": "1"}]
    plain = changed(trained, tmp_path / "a.pth", imports=imports)
    needy = changed(trained, tmp_path / "b.pth", "TheirNeck", imports)
    recorded = changed(trained, tmp_path / "c.pth", "TheirNeck", imports, plugins=record)

    assert tbx("predict", plain, image, "--json")[0] == tbx("test", plain)[0] == 0
    assert "add `--import plug_named 'a b'`" in tbx("predict", needy, image, "--json")[2]
    assert tbx("test", needy)[0] == tbx("test", recorded)[0] == 2
    assert not marker.exists() and NECKS.get("TheirNeck") is None
    assert tbx("predict", needy, image, "--json", "--import", "plug_named")[0] == 0
    assert marker.exists()
