"""The planner's first guess at the loss: a formula with weak priors. It is expected to be wrong.

Size and tokens follow the coupled law E + (a^(1/k) + b^(1/k))^k with exponents that may drift.
Rate, batch and shape each add a bowl whose bottom moves with scale. The priors are wide enough to
hold the published fits of Hoffmann et al. 2022 and Li et al. 2025.
"""

import math
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from scaling.runs.table import Array
from scaling.space import USUAL_HEAD_DIM
from scaling.strategies.features import Feature
from scaling.strategies.regression import Form, Priors
from scaling.units import FLOPS_PER_PARAMETER_TOKEN

FLOOR_SHARE = 0.18
"""Published floors for web text, 1.7 to 2 nats, are this share of an untrained model's loss."""
DOUBT = 2.0
"""One prior is the ordinary one, widened by this factor."""
PLAIN: Priors = {
    "alpha_drift": (0.0, 0.002),
    "beta_drift": (0.0, 0.002),
    "log_transient": (-9.0, 0.1),
    "log_embedding_cost": (-9.0, 0.1),
    "log_embedding_worth": (-9.0, 0.1),
    "log_step_cost": (-9.0, 0.1),
    "log_rate_drag": (-4.0, 1.0),
    "log_headroom": (0.0, 1.2),
}
"""Long runs of large models, where only the coupled law and the bowls are left."""
ADDITIVE: Priors = {
    "log_coupling": (0.0, 0.0),
    "alpha_drift": (0.0, 0.0),
    "beta_drift": (0.0, 0.0),
    "log_headroom": (1.5, 0.1),
}
ADDITIVE_TRUST = 5.0
"""One prior takes the textbook law to be nearly exact. Real tables soon rule it out."""


@dataclass(frozen=True)
class Anchor:
    """The ordinary run from which the formula measures, and what it may assume."""

    centre: Array
    """The run's features."""
    reach: float
    """The log of the target over the run's cost."""
    level: float
    """A guess at its log loss."""
    ceiling: float
    """The log loss above which a run says little. The formula saturates somewhere beyond it."""
    vocab_size: int
    """0 if unknown."""
    tuned: frozenset[Feature]
    """The settings that vary, or may."""


def loss_forms(anchor: Anchor) -> dict[str, Form]:
    """The same formula under several priors. The evidence chooses among them."""
    ordinary = _ordinary(anchor)
    changes = {
        "ordinary": {},
        "doubtful": {name: (mean, DOUBT * spread) for name, (mean, spread) in ordinary.items()},
        "plain": PLAIN,
        "additive": PLAIN | ADDITIVE,
        "floorless": _floorless(anchor),
    }
    if anchor.tuned >= {Feature.RATE, Feature.BATCH}:
        changes["short"] = _short(anchor)
    return {
        label: Form(
            {name: change.get(name, usual) for name, usual in ordinary.items()},
            lambda constants, x: _log_loss(constants, x, anchor),
            ADDITIVE_TRUST if label == "additive" else 1.0,
        )
        for label, change in changes.items()
    }


def _floorless(anchor: Anchor) -> Priors:
    """As in Kaplan et al. 2020: what looks like a floor still falls slowly with size."""
    return {
        "log_floor": (anchor.level - 5, 0.1),
        "log_reducible": (anchor.level, 0.5),
        "balance": (1.2, 0.8),
        "log_alpha": (math.log(0.07), 0.4),
        "log_beta": (math.log(0.25), 0.5),
        "log_coupling": (-0.3, 0.8),
        "alpha_drift": (0.0, 0.002),
    }


def _short(anchor: Anchor) -> Priors:
    """Runs that lack steps more than tokens, as the FLOPs API's recorded replies do.

    The means are this formula's fit to the surface that was calibrated to those replies.
    """
    steps = anchor.centre[Feature.TOKENS] - anchor.centre[Feature.BATCH] - math.log(512 * 6200)
    return {
        "log_transient": (-0.3 * steps, 0.4),
        "log_transient_decay": (-0.75, 0.12),
        "transient_size": (-0.085, 0.04),
        "transient_aspect": (-0.1, 0.04),
        "transient_rate": (0.28, 0.12),
        "log_transient_drag": (0.0, 0.3),
        "balance": (1.0, 0.5),
        "log_alpha": (-1.4, 0.15),
        "log_beta": (-0.9, 0.15),
        "log_coupling": (0.0, 0.15),
        "alpha_drift": (-0.004, 0.003),
        "beta_drift": (0.002, 0.003),
        "log_floor": (_ordinary(anchor)["log_floor"][0] + 0.13, 0.12),
        "log_headroom": (-2.5, 0.6),
        "log_sharpness": (1.2, 0.2),
        "log_embedding_cost": (0.3, 0.4),
        "log_embedding_worth": (-3.7, 0.5),
        "rate": (1.3, 0.4),
        "rate_size": (-0.16, 0.08),
        "rate_tokens": (0.07, 0.08),
        "rate_batch": (-0.1, 0.2),
        "rate_aspect": (-0.15, 0.08),
    }


def _ordinary(anchor: Anchor) -> Priors:
    # In published fits the floor is about half the loss at 1e17 FLOPs, and three quarters at 1e21.
    log_flops = (
        math.log(FLOPS_PER_PARAMETER_TOKEN)
        + anchor.centre[Feature.SIZE]
        + anchor.centre[Feature.TOKENS]
    )
    odds = math.exp(np.clip(0.13 * (log_flops - math.log(1e17)), -1, 1.5))
    floor = anchor.level + math.log(odds / (1 + odds))
    if anchor.vocab_size:
        floor = min(math.log(FLOOR_SHARE * math.log(anchor.vocab_size)), anchor.level - 0.2)
    priors = {
        "balance": (0.0, 1.0),
        "log_alpha": (math.log(0.31), 0.25),
        "log_beta": (math.log(0.31), 0.25),
        "log_coupling": (math.log(0.7), 0.35),
        "alpha_drift": (0.0, 0.006),
        "beta_drift": (0.0, 0.006),
        "log_floor": (floor, 0.3),
        "log_reducible": (math.log(math.exp(anchor.level) - math.exp(floor)), 0.7),
        "log_transient": (-2.8, 2.0),
        "log_transient_decay": (math.log(0.8), 0.3),
        "transient_size": (0.0, 0.1),
        "transient_aspect": (0.0, 0.1),
        "log_headroom": (-0.7, 1.2),
        "log_sharpness": (math.log(5), 0.3),
    }
    if anchor.vocab_size:
        priors |= {"log_embedding_cost": (-2.5, 2.0), "log_embedding_worth": (-3.5, 1.5)}
    if Feature.RATE in anchor.tuned:
        priors |= {
            "rate": (0.0, 1.2),
            "rate_size": (-0.25, 0.25),
            "rate_tokens": (0.05, 0.15),
            "rate_batch": (0.15, 0.35),
            "log_rate_bowl": (math.log(0.007), 0.9),
            "rate_skew": (0.3, 0.35),
            "rate_fade": (0.5, 0.6),
            "rate_aspect": (-0.1, 0.15),
            "transient_rate": (0.2, 0.3),
            "log_transient_drag": (-1.5, 1.0),
            "log_rate_drag": (-2.5, 1.5),
        }
    if Feature.BATCH in anchor.tuned:
        priors |= {
            "batch": (0.0, 1.5),
            "batch_tokens": (0.45, 0.2),
            "log_batch_bowl": (math.log(0.005), 0.8),
            "log_step_cost": (-2.0, 1.5),
            "step_tokens": (0.6, 0.3),
        }
    if Feature.ASPECT in anchor.tuned:
        priors |= {
            "aspect": (anchor.centre[Feature.ASPECT], 0.7),
            "aspect_size": (0.0, 0.1),
            "log_aspect_bowl": (math.log(0.002), 0.8),
            "head": (math.log(USUAL_HEAD_DIM), 0.6),
            "log_head_bowl": (math.log(0.001), 0.8),
        }
    return priors


def best_rate(c: SimpleNamespace, x: Array, anchor: Anchor) -> Array:
    """The log of the best learning rate for each run."""
    offset = x - anchor.centre
    return np.asarray(
        anchor.centre[Feature.RATE]
        + c.rate
        + c.rate_size * offset[:, Feature.SIZE]
        + c.rate_tokens * offset[:, Feature.TOKENS]
        + c.rate_aspect * offset[:, Feature.ASPECT]
        + c.rate_batch * offset[:, Feature.BATCH]
    )


def ceiling(c: SimpleNamespace, anchor: Anchor) -> Array:
    """The log loss of an untrained model."""
    return np.asarray(anchor.ceiling + np.exp(c.log_headroom))


def _log_reducible(c: SimpleNamespace, size: Array, tokens: Array) -> Array:
    """The coupled law, 0 at the anchor. Exponents stop drifting far from it."""
    k, share = np.exp(c.log_coupling), 1 / (1 + np.exp(-c.balance))
    alpha = np.exp(c.log_alpha) - c.alpha_drift * np.clip(size, -8, 8)
    beta = np.exp(c.log_beta) - c.beta_drift * np.clip(tokens, -8, 8)
    terms = share * np.exp(-alpha * size / k) + (1 - share) * np.exp(-beta * tokens / k)
    return np.asarray(k * np.log(terms))


def _log_loss(c: SimpleNamespace, x: Array, anchor: Anchor) -> Array:
    offset = x - anchor.centre
    size, tokens, batch = (offset[:, f] for f in (Feature.SIZE, Feature.TOKENS, Feature.BATCH))
    n, d = size, tokens
    if anchor.vocab_size:
        embedding = anchor.vocab_size * np.exp(x[:, Feature.WIDTH] - x[:, Feature.SIZE])
        n = n + np.log1p(np.exp(c.log_embedding_worth) * embedding)
        d = d - np.log1p(np.exp(c.log_embedding_cost) * embedding)
    steps = d - batch
    if Feature.BATCH in anchor.tuned:  # Past a critical batch, steps count and tokens do not.
        d = d - np.log1p(np.exp(c.log_step_cost + batch - c.step_tokens * tokens))
    if Feature.RATE in anchor.tuned:
        miss = x[:, Feature.RATE] - best_rate(c, x, anchor)
        skewed = np.exp(c.rate_skew * np.tanh(miss / 2)) * miss**2
        lost = np.sqrt(1 + skewed) - 1  # Far below the best, half the rate is half the steps.
        d = d - np.exp(c.log_rate_drag) * lost
        steps = (
            steps + c.transient_rate * offset[:, Feature.RATE] - np.exp(c.log_transient_drag) * lost
        )

    reducible = _log_reducible(c, n, d)
    transient = (
        c.log_transient
        + c.transient_size * size
        + c.transient_aspect * offset[:, Feature.ASPECT]
        - np.exp(c.log_transient_decay) * steps
    )
    loss = np.log(
        np.exp(c.log_floor) + np.exp(c.log_reducible) * (np.exp(reducible) + np.exp(transient))
    )

    if Feature.RATE in anchor.tuned:
        loss += np.exp(c.log_rate_bowl + c.rate_fade * reducible) * skewed
    if Feature.BATCH in anchor.tuned:
        loss += np.exp(c.log_batch_bowl) * (batch - c.batch - c.batch_tokens * tokens) ** 2
    if Feature.ASPECT in anchor.tuned:
        aspect = x[:, Feature.ASPECT] - c.aspect - c.aspect_size * size
        loss += np.exp(c.log_aspect_bowl) * aspect**2
        loss += np.exp(c.log_head_bowl) * (x[:, Feature.HEAD] - c.head) ** 2

    sharpness = np.exp(c.log_sharpness)
    over = sharpness * (loss - ceiling(c, anchor))
    return np.asarray(loss - (np.maximum(over, 0) + np.log1p(np.exp(-abs(over)))) / sharpness)
