"""Reports as Chromium shows them, and class names that look like markup wherever they are shown."""

import json
import os
import shutil
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
from runs import TINY, as_flags
from visualization.reviewed import classified, read

from toolbox.visualization import render_report

NAMES = ["<script>", "=1+1", "[red]"]
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@dataclass
class Visit:
    errors: list
    requests: list
    text: str
    scripts: int
    overflow: int  # pixels by which the page is wider than a phone


@pytest.fixture(scope="module")
def visit(tmp_path_factory):
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("there is no chromium on PATH")
    playwright = pytest.importorskip("playwright.sync_api")

    def visit(path):
        page, errors, requests = browser.new_page(), [], []
        page.on("console", lambda message: message.type in ("error", "warning") and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(details => details.open = true)")
        overflow = page.evaluate("document.documentElement.scrollWidth - innerWidth")
        fetched = [url for url in requests if url != path.as_uri() and not url.startswith("data:")]
        seen = Visit(errors, fetched, page.inner_text("body"), page.evaluate("document.scripts.length"), overflow)
        page.close()
        return seen

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch_persistent_context(
            tmp_path_factory.mktemp("chromium"),
            executable_path=program,
            args=FLAGS,
            chromium_sandbox=os.geteuid() != 0,  # as root, Chromium starts only with --no-sandbox
            viewport={"width": 390, "height": 800},
        )
        browser.set_default_timeout(180_000)  # milliseconds, for a machine that is busy
        yield visit
        browser.close()


@pytest.fixture
def data(scenes, tmp_path):
    """The scenes, with their classes renamed."""
    root = shutil.copytree(scenes, tmp_path / "data")
    for file in root.glob("annotations/*.json"):
        labels = json.loads(file.read_text())
        for category, name in zip(labels["categories"], NAMES, strict=False):
            category["name"] = name
        file.write_text(json.dumps(labels))
    return root


@pytest.fixture
def outputs(tbx, data, tmp_path):
    """What `train`, `test` and `eval` print."""
    run, out = tmp_path / "run", tmp_path / "out"
    commands = [
        ["train", TINY, "--data", data, "--work-dir", run, *as_flags({"model.test_cfg.score_thr": 0.0})],
        ["test", run / "last.pth", "--out", out],
        ["eval", data, out / "results.json"],
    ]
    results = [tbx(*command) for command in commands]
    assert [status for status, *_ in results] == [0, 0, 0]
    return [output + errors for _, output, errors in results]


def test_class_names_stay_text_in_the_terminal(outputs, tmp_path):
    assert all(f"| {name} " in output for output in outputs for name in NAMES)
    # A spreadsheet would run =1+1. Whoever adds a CSV must defuse it, and test that here.
    assert not list(tmp_path.rglob("*.[ct]sv"))


def test_class_names_stay_text_in_the_log(tbx, scenes, data, tmp_path):
    options = as_flags({"val_dataloader.dataset.data_root": str(data)})  # which warns of classes unseen in training
    _, _, errors = tbx("train", TINY, "--data", scenes, "--work-dir", tmp_path / "run", "--iters", 1, *options)
    assert all(name in text for text in (errors, (tmp_path / "run/train.log").read_text()) for name in NAMES)


def test_reports_open_offline_without_errors_and_show_class_names_as_text(visit, outputs, tmp_path):
    for report in ("run/report.html", "out/test_report.html"):
        seen = visit(tmp_path / report)
        assert (seen.errors, seen.requests, seen.scripts, seen.overflow) == ([], [], 0, 0)
        assert all(text in seen.text for text in (*NAMES, "What to fix next", "Confusion matrix", "Worst images"))


@pytest.mark.parametrize("task", [classified, read])
def test_the_other_tasks_reports_do_too(visit, task, tmp_path):
    names = [*NAMES, "W" * 300]
    reviewed = task(tmp_path, [(true, named, 0.95) for true in names for named in names])
    page = render_report(title=names[-1], facts={}, curves={}, metrics={}, review=reviewed)
    (tmp_path / "report.html").write_text(page, "utf-8")
    seen = visit(tmp_path / "report.html")
    assert (seen.errors, seen.requests, seen.scripts, seen.overflow) == ([], [], 0, 0)
    assert all(text in seen.text for text in (*NAMES, "Worst mistakes"))


def test_the_browser_does_notice_a_request_and_an_error(visit, trained, tmp_path):
    class Empty(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Empty) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.png"
        faults = f'<img src="{url}"><script>absent()</script><svg><rect x="nan"/></svg><hr width="900"></body>'
        page = tmp_path / "faulty.html"
        page.write_text(Path(trained.work_dir, "report.html").read_text().replace("</body>", faults))
        try:
            seen = visit(page)
        finally:
            server.shutdown()
    assert (seen.requests, seen.scripts) == ([url], 1) and seen.overflow > 0
    assert all(any(text in error for error in seen.errors) for text in ("absent is not defined", "<rect> attribute x"))
