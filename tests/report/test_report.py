import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from pypdf import PdfReader

import scaling

EXAMPLE = Path(__file__).parents[2] / "examples" / "runs.csv"
HOSTILE = "<img src=x onerror=document.title=1> $x^$ #panic() *&amp;"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    result = scaling.run(study=tmp_path_factory.mktemp("report") / "study")
    return result, scaling.write_report(result)


def pdf_text(folder):
    return " ".join(
        " ".join(p.extract_text() for p in PdfReader(folder / "report.pdf").pages).split()
    )


def test_both_forms_lead_with_the_answer_and_say_the_same(study):
    result, folder = study
    page, pdf = (folder / "report.html").read_text("utf-8"), pdf_text(folder)
    loss = f"{result.recommendation.loss:.3f}"
    for text in page, pdf:
        assert text.index(loss) < text.index("Simulated") < text.index("Where the budget went")
        assert f"wastes {result.truth.waste:.1%}" in text
        assert "Backtest" in text
    assert all(heading in pdf for heading in re.findall("<h2>(.*)</h2>", page))
    assert all(each.proposal.reason in page for each in result.rounds)
    assert all(f"{run.loss:.4f}" in pdf for run in result.state.runs)


def test_the_page_needs_nothing_else(study):
    page = (study[1] / "report.html").read_text("utf-8")
    addresses = re.findall(r'(?:src|href)="(.{5})', page)
    assert len(addresses) > 10
    assert set(addresses) == {"data:"}


def test_the_stated_command_reproduces_the_answer(study, cli):
    result, folder = study
    command = re.search(
        r'class="code">scaling (.*)</p>', (folder / "report.html").read_text("utf-8")
    )
    assert f"{result.recommendation.loss:.4f}" in cli(*command[1].split(), "--no-report").stdout


@pytest.mark.parametrize(("service", "strategy"), [("sim:queue", "isoflop"), ("sim", "grid")])
def test_other_services_and_strategies_are_written_up(cli, service, strategy):
    cli("run", "--service", service, "--strategy", strategy, "--study", "s", "--no-report")
    assert cli("report", "s", "--out", "out").exit_code == 0
    assert f"the strategy {strategy}" in pdf_text(Path("out"))


def test_a_table_with_a_hostile_name_in_a_real_browser(tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not installed")
    folder = scaling.write_report(
        shutil.copy(EXAMPLE, tmp_path / f"{HOSTILE}.csv"), tmp_path / "out"
    )
    assert HOSTILE.replace(" ", "") in pdf_text(folder).replace(" ", "")
    assert "Simulated" not in pdf_text(folder)
    probe = """<script>onload = () => document.body.dataset.seen = [
        document.images.length, [...document.images].every(image => image.naturalWidth > 0),
        document.documentElement.scrollWidth <= innerWidth]</script>"""
    page = tmp_path / "page.html"
    page.write_text((folder / "report.html").read_text("utf-8") + probe, "utf-8")
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=500,900 dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *(f"--{flag}" for flag in flags.split())]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    dom = subprocess.run(
        [*command, page.as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    plots = len(list((folder / "plots").iterdir()))
    assert f'data-seen="{plots},true,true"' in dom
    assert "<title>The best model to train with 1e19 FLOPs</title>" in dom
