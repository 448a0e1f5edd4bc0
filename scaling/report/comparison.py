"""What the report of a comparison says."""

from collections.abc import Iterator

from scaling.model.comparing import Recipes
from scaling.model.words import describe_held_out, describe_set_aside
from scaling.report.budget import reading
from scaling.report.compare_words import comparison_table, describe_recipes
from scaling.report.document import Block, Plots, Table, Text
from scaling.units import format_flops

MOST_VERDICTS = 3
CAPTIONS = {
    "difference": "The difference in loss, with its 90% band. A dot marks a change of lead.",
    "multiplier": "The same as a factor of compute.",
    "recipes": "The runs (dots; crosses were held out), and each recipe at its best size.",
}


def verdict(recipes: Recipes) -> Iterator[Block]:
    sentences = list(describe_recipes(recipes))
    yield from (Text(sentence, "lead") for sentence in sentences[:MOST_VERDICTS])
    yield from (Text(warning, "notice") for warning in recipes.warnings)
    yield Table(*comparison_table(recipes))
    if rest := " ".join([*sentences[MOST_VERDICTS:], *describe_held_out(recipes.held_out)]):
        yield Text(rest)


def sections(recipes: Recipes, reproduction: list[Block]) -> Iterator[Block]:
    yield from verdict(recipes)
    yield Text("How they compare at each scale", "heading")
    yield Text(
        f"Each recipe is fitted together with the baseline, {recipes.baseline!r}, as one law in "
        "which it may change what size and tokens are worth, and the slopes and floor. Whatever "
        "the law gets wrong for both then cancels, so the difference is better known than either "
        "loss. Recipes are compared at equal compute, and the multiplier is the compute that the "
        "baseline needs to match the recipe, over the recipe's own."
    )
    yield Plots(CAPTIONS)
    yield Text("The data", "heading")
    table, first = recipes.table, next(iter(recipes.pairs.values()))
    count = f"The table holds {len(table):,} runs{describe_set_aside(table)}."
    yield Text(" ".join([count, *reading(table)]))
    fitted = {recipes.baseline: first.runs[0]} | {g: p.runs[1] for g, p in recipes.pairs.items()}
    rows = [
        [
            group,
            f"{len(runs):,}",
            f"{format_flops(runs.flops.min())} to {format_flops(runs.flops.max())}",
            f"{runs.loss.min():.4f}",
        ]
        for group, runs in fitted.items()
    ]
    yield Table([recipes.by, "Runs fitted", "FLOPs", "Lowest loss"], rows)
    yield from [Text("To reproduce this", "heading"), *reproduction]
