"""The strategies' scores, as Markdown. Run `benchmarks.priors` first."""

import click
import numpy as np

from benchmarks import DATA
from benchmarks.markdown import print_markdown
from benchmarks.priors import without
from simulator import evaluate
from simulator.evaluation.rolling import source_of
from simulator.evaluation.tables import cell
from simulator.worlds import WORLDS
from simulator.worlds.replay import BUDGET_SHARE

FRESH = 30_000
"""Strategies are tuned on seeds below this one, and reported from it on."""
PAIR = ("adaptive", "isoflop")
TUNED_ON = ("chinchilla", "gadre", "kempner", "olmo", "porian", "steplaw")
"""The sources of the table worlds that the planner's constants were chosen on."""
HEADER = "World", "Waste", "`isoflop`", "Ratio", "Forecast error", "`isoflop`", "Ratio", "Coverage"


def row(name, scores):
    def values(strategy, measure):
        found = (getattr(s, measure) for s in scores if s.strategy == strategy)
        return np.array([value for value in found if value is not None], dtype=float)

    waste, usual = (values(strategy, "waste") for strategy in PAIR)
    error, plain = (values(strategy, "forecast_error").mean() for strategy in PAIR)
    half = 1.645 * waste.std(ddof=1) / np.sqrt(len(waste))
    cells = (
        f"{waste.mean():.1%} ± {100 * half:.1f}",
        f"{usual.mean():.1%}",
        f"{waste.mean() / usual.mean():.2f}",
    )
    cells += f"{error:.3f}", f"{plain:.3f}", f"{error / plain:.2f}"
    return name, *cells, f"{values('adaptive', 'coverage').mean():.0%}"


def play(world, seeds, strategies=PAIR, **options):
    return evaluate(strategies, world, seeds, first_seed=FRESH, **options).scores


def tables(seeds):
    scores = {}
    for path in sorted((DATA / "tables").glob("*.csv")):
        with without(source := source_of(path.name)):
            scores.setdefault(source, []).extend(play(f"table:{path}", seeds // 4))
    rows = [row(source, own) for source, own in scores.items()]
    for name, kept in ("**All**", scores), ("**Not tuned on**", scores.keys() - set(TUNED_ON)):
        rows.append(row(name, [score for source in kept for score in scores[source]]))
    print_markdown("Worlds through real tables", HEADER, rows)


def formulas(seeds):
    counts = {"random:report": 4, **dict.fromkeys((*WORLDS, "service:moved", "settings"), 1)}
    scores = {world: play(world, times * seeds) for world, times in counts.items()}
    rows = [row(f"`{world}`", own) for world, own in scores.items()]
    in_flops = [score for world in WORLDS if world != "queue" for score in scores[world]]
    rows += [
        row("**The seven named in FLOPs**", in_flops),
        row("**All eight**", [*in_flops, *scores["queue"]]),
    ]
    print_markdown("Worlds of formulas", HEADER, rows)
    timed = [score for score in scores["queue"] if score.strategy == "adaptive"]
    print(f"On `queue`, {sum(s.fits for s in timed)} of {len(timed)} answers fit their time.")
    print(f"Timeouts cost {np.mean([s.timeouts for s in timed]):.1%} of the budget.")
    medians = [
        np.median([s.forecast_error for s in scores["random:report"] if s.strategy == name])
        for name in PAIR
    ]
    print("On `random:report` the median forecast errors are {:.3f} and {:.3f}.".format(*medians))
    half = play("random:report", 4 * seeds, "adaptive", budget_shares=[0.5])
    full = [score for score in scores["random:report"] if score.strategy == "adaptive"]
    wastes = (np.mean([score.waste for score in own]) for own in (half, full))
    print("There, half the budget wastes {:.1%}, and the whole {:.1%}.\n".format(*wastes))


def replays(seeds):
    for table, shares, measure, title, style in (
        ("farseer", (0.01, 0.05, 0.1), "r_squared", "R² on the held-out runs", ".3f"),
        ("steplaw_extended", (0.05,), "excess_loss", "Above the best held-out loss", ".2%"),
    ):
        with without(source_of(table)):
            world, parts = (
                f"replay:{DATA / 'tables' / table}.csv",
                [s / BUDGET_SHARE for s in shares],
            )
            result = evaluate("adaptive", world, seeds // 8, first_seed=FRESH, budget_shares=parts)
        rows = [
            (
                f"{row.budget_share * BUDGET_SHARE:.0%}",
                f"{row.failures}/{row.studies}",
                cell(row.measures.get(measure), style),
            )
            for row in result.summaries
        ]
        print_markdown(
            f"Replay of {table}.csv", ("Share of the pool's cost", "Failed", title), rows
        )


SECTIONS = {section.__name__: section for section in (tables, formulas, replays)}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--seeds", type=click.IntRange(min=8), default=40, help="For each named world.")
def main(sections, seeds):
    for name in sections or SECTIONS:
        SECTIONS[name](seeds)


if __name__ == "__main__":
    main()
