import math
from xml.etree import ElementTree

import numpy as np
import pytest
import typst

from scaling import Runs, load_runs
from scaling.errors import InputError
from scaling.laws.formula import parse_law
from scaling.laws.notation import write_law
from scaling.laws.published import LAWS

N, D, V = np.array([[1e7, 3e8, 2e9], [1e9, 4e9, 9e10], [4e3, 8e3, 5e4]])
TABLE = {
    "parameters": N,
    "tokens": D,
    "flops": 6 * N * D,
    "vocab size": V,
    "beta2": V / 1e5,
    "corpus": np.array(["a", "b", "b"]),
    "loss": np.array([4.0, 3.0, 2.0]),
}


def value(law, constant=0.5):
    return law(np.full((1, len(law.priors)), constant), TABLE)[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("E + A / parameters**alpha", 0.5 + 0.5 / N**0.5),
        ("L(N, D) = E + A/N^alpha*D^-beta", 0.5 + 0.5 / N**0.5 * D**-0.5),
        ("loss = -N^a^2 - 1 - 2/4/2", -(N**0.25) - 1.25),
        ("lambda × ln(N) − np.log10[D/1e9]", 0.5 * np.log(N) - np.log10(D / 1e9)),
        ("max(N, D/20, 1e8)\n * min(α, .25)", np.maximum(np.maximum(N, D / 20), 1e8) / 4),
        ("(tokens_0 / tokens)^a + vocab_size", (0.5 / D) ** 0.5 + V),
    ],
)
def test_formulas_mean_what_they_do_on_paper(text, expected):
    np.testing.assert_allclose(value(parse_law(text, TABLE)), expected)


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        ("E + A/C^a", {"flops"}),
        ("a + b * C", {"flops"}),
        ("(C0/C)^a + B/N^b", {"flops", "parameters"}),
        ("A/N^a + B/D^b + C", {"parameters", "tokens"}),
        ("A/N^a + C/vocab_size^c", {"parameters", "vocab size"}),
        ("(A/N)^a + (C/vocab_size)^c", {"parameters", "vocab size"}),
        ("A + B/parameters^C + D*vocab_size", {"parameters", "vocab size"}),
        ("A/parameters^a + B/D^b", {"parameters", "tokens"}),
        ("C/flops^a", {"flops"}),
    ],
)
def test_letters_are_sizes_only_where_they_are_used_as_sizes(text, inputs):
    assert set(parse_law(text, Runs.of(TABLE)).inputs) == inputs


@pytest.mark.parametrize(
    ("text", "words", "marked"),
    [
        ("E + A / paramters^a", "Did you mean parameters", "paramters"),
        ("E + A * log(Tokens)", "Did you mean tokens", "Tokens"),
        ("A/N^a + B/width^b", "used like a column", "width"),
        ("E + k * size", "Did you mean parameters", "size"),
        ("A/N^a + b * ln(width)", "used like a column", "width"),
        ("A/N^a + k * ln(rate / r0)^2", "used like a column", "rate"),
        ("a * N²", "power with", "N²"),
        ("E + A / (N^a", "never closed", "("),
        ("E + 2 N", "an operator", "N"),
        ("E + * N", "a name, a number", "*"),
        ("A(N + 1)", "To multiply", "A"),
        ("log(N, 2)", "one argument", "log"),
        ("N + 1/0", "no finite number", "/"),
        ("N + 9^9^9", "no finite number", "^"),
        ("N.real", "an operator", "."),
        ("open('x')", "not a function", "open"),
        ("a * loss + N", "predicts", "loss"),
        ("a * corpus + N", "labels", "corpus"),
        ("log(loss) = a * N", "loss itself", "="),
        ("(" * 50 + "N" + ")" * 50, "nested", "("),
    ],
)
def test_a_mistake_is_pointed_at(text, words, marked):
    with pytest.raises(InputError, match=words) as caught:
        parse_law(text, TABLE)
    _, line, marks = str(caught.value).split("\n")
    assert line[marks.index("^") : len(marks)] == marked


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        ("chinchila", {}, "no law named.*chinchilla"),
        ("repeated", {}, "column unique_tokens"),
        ("a + b", {}, "no column"),
        ("N" + " + N" * 10**6, {}, "2,000 characters"),
        ("N + " + "+".join(f"a{i}" for i in range(31)), {}, "30 constants"),
        ("chinchilla", {"pins": {"gamma": 1}}, "no constant gamma"),
        ("chinchilla", {"pins": {"E": math.nan}}, "cannot be pinned"),
        ("chinchilla", {"bounds": {"E": (2, 1)}}, "at least 2"),
        ("math:pi", {}, "not float"),
        (lambda N, a: math.exp(a) * N, {}, "np.exp"),
        (lambda N, a: a if N > 1 else N, {}, "np.minimum"),
        (lambda *args: args[0], {}, "Name each"),
        (lambda N: None, {}, "must return"),
        (lambda token, a: a * token, {}, "Did you mean tokens"),
    ],
    ids=lambda each: each[:20] if isinstance(each, str) else "",
)
def test_what_cannot_be_a_law_is_refused(spec, options, words):
    with pytest.raises(InputError, match=words):
        parse_law(spec, TABLE, **options)


def test_a_function_is_traced_and_found_by_name(tmp_path, monkeypatch):
    source = "import numpy as np\ndef law(N, k, E, *, tokens): return E + np.log(N / tokens) * k"
    (tmp_path / "my_own_law.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    law = parse_law("my_own_law:law", TABLE, bounds={"E": (0, None)})
    assert list(law.priors) == ["k", "E"]
    assert (law.priors["E"].low, law.priors["E"].high) == (0, math.inf)
    np.testing.assert_allclose(value(law), 0.5 + 0.5 * np.log(N / D))
    assert parse_law(law, list(TABLE)) is law


WRITTEN = [
    "a - (b - N) - -c * (N + 1) / (d / N) / (e * N)",
    "-(a + N) + (-b)^2 * (N^c)^d - N^(-e / 3e14)",
    "1e-7 * max(a, -vocab_size) / exp(-alpha) + (a * b)^2",
]


@pytest.mark.parametrize("constant", [0.5, -0.25])
@pytest.mark.parametrize("text", WRITTEN)
def test_written_text_reads_back_as_the_same_law(text, constant):
    law = parse_law(text, TABLE)
    again = parse_law(write_law(law, dict.fromkeys(law.priors, constant)), TABLE)
    assert not again.priors
    np.testing.assert_allclose(value(again), value(law, constant))


def test_notations():
    constants = {"E": -1.8172, "A": 477.8, "B": -2.5e14, "alpha": 0.35}
    symbols = {"parameters": "N", "tokens": '<a "b\\'}
    law = LAWS["chinchilla"]
    assert write_law(law, constants) == "-1.8172 + 477.8 / parameters^0.35 - 2.5e14 / tokens^beta"
    page = ElementTree.fromstring(write_law(law, constants, "mathml", symbols=symbols))
    assert "".join(page.itertext()) == '−1.8172+477.8N0.35−2.5×1014<a "b\\β'
    laws = [*LAWS.values(), *(parse_law(text, TABLE) for text in WRITTEN)]
    source = "\n".join(f"$ {write_law(law, constants, 'typst', symbols=symbols)} $" for law in laws)
    assert typst.compile(source.encode(), ignore_system_fonts=True).startswith(b"%PDF")


def test_a_column_may_be_named_by_its_header(tmp_path):
    (tmp_path / "runs.csv").write_text("n_params,tokens,lr,loss\n1e7,1e9,0.01,4\n2e7,3e9,0.02,3\n")
    law = parse_law("A / n_params^a + k * lr / D", load_runs(tmp_path / "runs.csv"))
    assert law.inputs == ("parameters", "learning_rate", "tokens")
