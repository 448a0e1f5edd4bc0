import html
import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import typst
from pypdf import PdfReader

import scaling
import simulator
from scaling.laws.law import Law
from scaling.report.analysis import Analysis
from scaling.report.document import Bullets, Document, Table, Text
from scaling.report.law import formula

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


def page_of(folder):
    return (folder / "report.html").read_text("utf-8")


def rows_of(page, heading):
    """The table that has this heading."""
    (table,) = (part for part in page.split("<table>") if f"<th>{heading}</th>" in part)
    rows = re.findall("<tr>(.*?)</tr>", table.partition("</table>")[0])
    return [re.findall("<t[dh]>(.*?)</t[dh]>", row) for row in rows]


def recipes():
    world = simulator.load_world(E=1.7, A=400, B=410, alpha=0.34, beta=0.28, noise=0.002)
    runs = world.sample(flops=[1e16, 1e17, 1e18], sizes=5)
    sizes = {name: np.tile(runs[name], 2) for name in ("parameters", "tokens")}
    names = np.repeat(["baseline", HOSTILE], len(runs))
    return sizes | {"loss": np.append(runs.loss, 0.97 * runs.loss), "recipe": names}


def test_both_forms_lead_with_the_answer_and_say_the_same(study):
    result, folder = study
    page, pdf = (folder / "report.html").read_text("utf-8"), pdf_text(folder)
    loss = f"{result.recommendation.loss:.3f}"
    for text in page, pdf:
        assert text.index(loss) < text.index("Simulated") < text.index("Where the budget went")
        assert f"wastes {result.truth.waste:.1%}" in text
        assert "backtest" in text[: text.index("Where the budget went")].lower()
    assert all(heading in pdf for heading in re.findall("<h2>(.*)</h2>", page))
    assert all(each.proposal.reason in html.unescape(page) for each in result.rounds)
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


def test_the_printed_law_and_terms_give_the_forecast(study):
    page = page_of(study[1])
    c = {name: float(value) for name, value in [*zip(*rows_of(page, "Constant"), strict=True)][1:]}
    size, tokens = (
        float(re.search(f"{x} = ([0-9,]{{5,}})", page)[1].replace(",", "")) for x in "ND"
    )
    parts = c["A"] / size ** c["α"], c["B"] / tokens ** c["β"]
    core = c["E"] + sum(part ** (1 / c["k"]) for part in parts) ** c["k"]
    *terms, total = (float(row[1]) for row in rows_of(page, "Term")[1:])
    assert terms[0] == pytest.approx(core, abs=2e-4)
    assert len(terms) > 3
    assert sum(terms) == pytest.approx(total)
    assert total == pytest.approx(study[0].recommendation.loss, abs=1e-4)
    assert "<mfrac>" in page


def test_a_long_formula_is_broken_into_lines_of_the_same_value():
    rng = np.random.default_rng(0)
    x = {name: 10 ** rng.uniform(7, 10, 30) for name in ("parameters", "tokens", "unique_tokens")}
    x["unique_tokens"] = np.minimum(x["unique_tokens"], x["tokens"])
    loss = 1.7 + 400 / x["parameters"] ** 0.34 + 410 / (x["tokens"] * x["unique_tokens"]) ** 0.14
    fit = scaling.fit(x | {"loss": loss}, law="repeated", resamples=0, pool=["unique_tokens"])
    lines = [block for block in formula(fit) if block.kind == "formula"]
    known = x | {name: np.full(30, value) for name, value in fit.constants.items()}
    for line in reversed(lines):
        known[line.left] = Law(line.law.formula, {})(np.empty((1, 0)), known)[0]
    assert len(lines) > 2
    assert known["L"] == pytest.approx(fit.forecast(x).value)


def test_the_source_can_be_edited_and_compiled_by_itself(study, tmp_path):
    folder = shutil.copytree(study[1], tmp_path / "moved")
    source = folder / "report.typ"
    source.write_text(source.read_text("utf-8").replace("= Risks", "= Perils"), "utf-8")
    typst.compile(source, folder / "report.pdf", ignore_system_fonts=True)
    assert pdf_text(folder) == pdf_text(study[1]).replace("Risks", "Perils")


def test_text_is_never_markup(tmp_path):
    texts = [HOSTILE, "= a", "- b", "+ c", "/ d: e", "1. f", "a--b-?c...d~e", "http://x // y /* z"]
    texts += ["[[ ]", "`a` _b_ <c> @d", "\\u{41} \\", '"); #panic("', "{{ 1 }} {# a"]
    blocks = [*map(Text, texts), Bullets(texts), Table(["x"], [[text] for text in texts])]
    files = Document([*blocks, Text(texts[-2], "code")], {}, texts[-2], HOSTILE).files()
    (tmp_path / "report.pdf").write_bytes(files["report.pdf"])
    pdf, page = pdf_text(tmp_path), files["report.html"].decode()
    assert all(pdf.count(text) >= 3 and html.unescape(page).count(text) >= 3 for text in texts)
    assert "<img" not in page
    assert PdfReader(tmp_path / "report.pdf").metadata.author == HOSTILE


def test_a_failed_backtest_stands_beside_the_answer(cli, tmp_path):
    """The loss stops falling beyond the runs that the backtest fits."""
    Path("bent.py").write_text(
        "from simulator import load_world\n"
        "def loss(parameters, tokens):\n"
        "    plain = 1.7 + 400 / parameters**0.34 + 410 / tokens**0.28\n"
        "    return plain * (1 + 0.2 / (1 + (4e16 / (6 * parameters * tokens)) ** 4))\n"
        "world = load_world(loss)\n"
    )
    words = "run", "--service", "sim:bent:world", "--study", "s"
    said = cli(*words, "--title", "Mine", "--author", "A. Student").stdout
    first = " ".join(PdfReader("s/report.pdf").pages[0].extract_text().split())
    assert first.startswith("Mine A. Student")
    warnings = json.loads(cli(*words, "--no-report", "--json").stdout)["warnings"]
    assert all("The backtest failed" in text for text in (said, first, " ".join(warnings)))


@pytest.mark.parametrize(
    ("service", "strategy", "amount"),
    [("sim:queue", "isoflop", "48 GPU hours"), ("sim", "grid", "1e19 FLOPs")],
)
def test_other_services_and_strategies_are_written_up(cli, service, strategy, amount):
    said = cli("run", "--service", service, "--strategy", strategy, "--study", "s", "--no-report")
    assert f"The run for {amount}" in said.stdout
    assert cli("report", "s", "--out", "out").exit_code == 0
    assert pdf_text(Path("out")).startswith(f"The best model to train with {amount}")
    assert f"the strategy {strategy}" in pdf_text(Path("out"))


def test_own_settings_get_their_effects():
    def loss(parameters, tokens, shift, kind):
        plain = 1.7 + 400 / parameters**0.34 + 410 / tokens**0.28
        return plain * (1 + 0.03 * (shift + 0.3) ** 2 + 0.02 * (kind == "poor"))

    settings = {"shift": {"min": -1.0, "max": 1.0}, "kind": ["poor", "good"]}
    result = scaling.run(simulator.load_world(loss, space=scaling.Space(settings=settings)))
    effects = {effect.name: effect for effect in Analysis.of(result).effects}
    assert effects["kind"].good == "only with good"
    shift = effects["shift"]
    assert shift.values[shift.waste.value.argmin()] == pytest.approx(-0.3, abs=0.15)
    assert shift.plot().axes[0].get_xscale() == "linear"


def test_a_tables_own_columns_get_plots_inside_the_folder(tmp_path):
    rng = np.random.default_rng(0)
    size, x, kind = 10 ** rng.uniform(7, 9, 60), rng.uniform(-1, 1, 60), rng.choice([*"ab"], 60)
    table = {"parameters": size, "tokens": size * rng.uniform(3, 100, 60), "../x": x, "kind": kind}
    loss = (1.7 + 400 / size**0.34 + 410 / table["tokens"] ** 0.28) * (1 + 0.03 * x**2)
    folder = scaling.write_report(table | {"loss": loss}, tmp_path / "out", inputs=[*table])
    assert len([*folder.glob("plots/effect-*.png")]) == 3
    assert "../x: the expected waste is under 5% from −" in pdf_text(folder)


def test_a_question_and_a_law_are_written_up_as_predict_answers_them(cli):
    words = "--for-loss 2.9 --max parameters=200M --pin E=1.7 --unit gpu-hours --throughput 4e14"
    asked = EXAMPLE, *words.split(), "--law", "E + A/parameters**alpha + B/tokens**beta"
    answer = json.loads(cli("predict", *asked, "--json").stdout)["recommendation"]
    assert cli("report", *asked, "--out", "out").exit_code == 0
    text = pdf_text(Path("out"))
    assert text.startswith("The cheapest model that reaches a loss of 2.9")
    assert all(part in text for part in (f"{answer['loss']:.4f}", "at most 200M", "pinned"))
    shutil.copy(EXAMPLE, ".")
    command = html.unescape(re.search('"code">scaling report (.*)</p>', page_of(Path("out")))[1])
    again = cli("predict", *shlex.split(command), "--json")
    assert json.loads(again.stdout)["recommendation"] == answer


def test_a_fit_with_a_score_and_one_with_no_compute_are_written_up(tmp_path):
    runs = scaling.load_runs(EXAMPLE)
    scored = runs.with_columns(accuracy=0.25 + 0.7 / (1 + np.exp(2 * (runs.loss - 3.3))))
    fit = scaling.fit(scored, score="accuracy")
    expected = fit.score.at(fit.optimum(1e20)).value[0]
    page = page_of(scaling.write_report(fit, tmp_path / "a", target=1e20))
    assert f"For accuracy, expect {expected:.3f}" in page
    assert 'alt="Plot: score"' in page
    examples = np.geomspace(100, 1e6, 12)
    table = {"examples": examples, "loss": 1 + 5 * examples**-0.3}
    text = pdf_text(scaling.write_report(table, tmp_path / "b", law="E + A / examples**alpha"))
    assert text.startswith("A scaling law in examples")
    assert "Value 1 5 0.3" in text


def test_a_comparison_is_written_up(tmp_path):
    found = scaling.compare(recipes(), "recipe", at=1e20)
    text = pdf_text(scaling.write_report(found, tmp_path / "a"))
    assert f"{found.comparisons[0].difference:.4f}".replace("-", "−") in text
    assert "is better than 'baseline'" in text
    assert text == pdf_text(
        scaling.write_report(recipes(), tmp_path / "b", by="recipe", target=1e20)
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--by parameters --law chinchilla", "does not take --law"),
        ("--baseline a", "--by"),
        ("--score loss --strategy grid", "does not take --strategy"),
    ],
)
def test_options_that_do_not_go_together_are_refused(cli, words, message):
    done = cli("report", EXAMPLE, *words.split())
    assert done.exit_code == 1
    assert message in done.stderr


def test_each_answer_shows_in_a_notebook_as_a_table_with_a_plot(study):
    fit, compared = scaling.fit(EXAMPLE), scaling.compare(recipes(), "recipe")
    evaluation = simulator.evaluate("isoflop", ["chinchilla"], seeds=2)
    for shown, figure in (
        (fit, f"{fit.constants['alpha']:.6g}"),
        (study[0], f"{study[0].recommendation.loss:.4f}"),
        (compared, f"{compared.comparisons[0].difference:+.4f}"),
        (evaluation, "isoflop"),
    ):
        page = shown._repr_html_()
        assert f"<td>{figure}</td>" in page
        assert page.count("<img") == 1
        assert "<style" not in page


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


def test_a_formula_in_size_and_tokens_is_written_up_for_negative_losses(tmp_path):
    runs = scaling.load_runs(EXAMPLE)
    loss = -9 + 400 / runs.parameters**0.34 + 410 / runs.tokens**0.28
    fit = scaling.fit(runs.with_columns(loss=loss), law="E + A/parameters**a + B/tokens**b")
    assert len(fit.runs) == len(runs)
    assert "Value −9 400 0.34 410 0.28" in pdf_text(scaling.write_report(fit, tmp_path))
