"""The strategies' scores, as Markdown: `python -m benchmarks.strategies [SECTION]...`."""

from dataclasses import replace

import click

from benchmarks import DATA
from benchmarks.markdown import print_markdown
from simulator import evaluate
from simulator.evaluation.summary import OVERALL
from simulator.evaluation.tables import cell, paired_table, scores_table
from simulator.worlds import WORLDS
from simulator.worlds.replay import BUDGET_SHARE

FRESH = 20_000
"""Strategies are tuned on seeds below this one, and reported from it on."""
PAIR = ("adaptive", "isoflop")


def baselines(seeds: int | None, workers: int | None) -> None:
    result = evaluate(("grid", "isoflop"), WORLDS, seeds or 200, workers=workers)
    print_markdown("The baselines", *scores_table(result))


def adaptive(seeds: int | None, workers: int | None) -> None:
    options = {"first_seed": FRESH, "workers": workers}
    full = evaluate(PAIR, WORLDS, seeds or 100, **options)
    print_markdown("Adaptive and isoflop", *scores_table(full))
    print_markdown("Adaptive less isoflop, on the same seeds", *paired_table(full))
    in_flops = replace(full, scores=tuple(s for s in full.scores if s.world != "queue"))
    for title, (header, rows) in (
        ("The worlds that count FLOPs", scores_table(in_flops)),
        ("The same, paired", paired_table(in_flops)),
    ):
        print_markdown(title, header, [row for row in rows if row[0] == OVERALL])
    half = evaluate("adaptive", WORLDS, seeds or 100, budget_shares=[0.5], **options)
    header = ["World", "Waste of adaptive at half", "Waste of isoflop at full", "CPU ratio at full"]
    rows = [
        (
            world,
            cell(half.summary(world, "adaptive", 0.5).measures["waste"], ".1%"),
            cell(full.summary(world, "isoflop").measures["waste"], ".1%"),
            f"{full.summary(world, 'adaptive').versus_baseline['cpu_seconds'].ratio:.1f}",
        )
        for world in (*WORLDS, OVERALL)
    ]
    print_markdown("Half the budget, and the cost of planning", header, rows)


def replays(seeds: int | None, workers: int | None) -> None:
    for table, shares, measure, title, style in (
        ("farseer", (0.01, 0.05, 0.1), "r_squared", "R² on the held-out runs", ".3f"),
        ("steplaw_extended", (0.05,), "excess_loss", "Above the best held-out loss", ".2%"),
    ):
        result = evaluate(
            "adaptive",
            f"replay:{DATA / 'tables' / table}.csv",
            seeds or 10,
            first_seed=FRESH,
            budget_shares=[share / BUDGET_SHARE for share in shares],
            workers=workers,
        )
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


def queue(seeds: int | None, workers: int | None) -> None:
    result = evaluate(PAIR, "queue", seeds or 100, first_seed=FRESH, workers=workers)
    header = "Strategy", "Failed", "Waste", "Budget lost to timeouts", "Fits the time"
    rows = [
        (
            row.strategy,
            f"{row.failures}/{row.studies}",
            *(cell(row.measures[name], ".1%") for name in ("waste", "timeouts", "fits")),
        )
        for row in result.summaries
    ]
    print_markdown("The queue world", header, rows)
    print_markdown("Adaptive less isoflop, on the same seeds", *paired_table(result))


SECTIONS = {section.__name__: section for section in (baselines, adaptive, replays, queue)}


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--seeds", type=click.IntRange(min=1), help="Fewer seeds, for a quick look.")
@click.option("--workers", type=click.IntRange(min=1))
def main(sections: tuple[str, ...], seeds: int | None, workers: int | None) -> None:
    for name in sections or SECTIONS:
        SECTIONS[name](seeds, workers)


if __name__ == "__main__":
    main()
