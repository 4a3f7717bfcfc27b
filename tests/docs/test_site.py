import runpy
from pathlib import Path

from toolbox.registry import KINDS


def test_the_site_builds_with_no_broken_link_and_has_every_registered_name(tmp_path):
    runpy.run_path(str(Path(__file__).parents[2] / "tools/build_site.py"))["build_site"](tmp_path)
    for kind, registry in KINDS.items():
        page = (tmp_path / f"reference/{kind}.html").read_text()
        assert [name for name in registry.names() if f">{name}</h2>" not in page] == []
    assert "<code>pos_iou_thr</code>" in (tmp_path / "reference/assigners.html").read_text()
