"""Sound and faulty fitters, written in the ways that people write them, to try `check_fit` on."""

import itertools
from functools import partial

import numpy as np
from scipy.interpolate import RBFInterpolator
from scipy.optimize import curve_fit, least_squares, minimize, nnls
from scipy.special import huber

INF = np.inf
STARTS = [
    (a, b, e, alpha, alpha)
    for a, b, e, alpha in [(5, 5, 0, 0.3), (10, 10, 0.5, 0.5), (3, 8, -1, 0.3)]
]
GRID = list(itertools.product((5, 10), (5, 10), (-0.5, 0.5), (0.2, 0.5), (0.2, 0.5)))
TIGHT = {"ftol": 1e-15, "gtol": 1e-12, "maxiter": 5000}


def surface(theta):
    """From log A, log B, log E, α and β."""
    a, b, e, alpha, beta = theta
    return lambda n, d: np.exp(e) + np.exp(a - alpha * np.log(n)) + np.exp(b - beta * np.log(d))


def hoffmann(
    n, d, loss, reduce=np.sum, options=TIGHT, starts=STARTS, exact=True, method="L-BFGS-B"
):
    """The paper's recipe: a Huber loss of the log-sum-exp, minimised from several starts."""
    x, y, target = np.log(n), np.log(d), np.log(loss)

    def objective(theta):
        a, b, e, alpha, beta = theta
        terms = np.array([a - alpha * x, b - beta * y, e + 0 * x])
        total = np.logaddexp.reduce(terms)
        value = reduce(huber(1e-3, total - target))
        if not exact:
            return value
        pull = np.exp(terms - total) * np.clip(total - target, -1e-3, 1e-3)
        return value, reduce([*pull, -x * pull[0], -y * pull[1]], axis=1)

    found = (minimize(objective, s, jac=exact, method=method, options=options) for s in starts)
    return surface(min(found, key=lambda result: result.fun).x)


def solve(n, d, loss, penalty="huber", scale=0.01, log=True, tie=None, weights=1, **options):
    """`least_squares` on centred inputs. `tie` changes the constants before they are used."""
    n0, d0 = np.exp(np.log(n).mean()), np.exp(np.log(d).mean())

    def law(theta):
        a, b, e, alpha, beta = tie(*theta) if tie else theta
        return surface((a + alpha * np.log(n0), b + beta * np.log(d0), e, alpha, beta))

    def residuals(theta):
        fitted = law(theta)(n, d)
        return weights * (np.log(fitted / loss) if log else fitted - loss)

    start = *np.log(np.median(loss) * np.array([0.25, 0.25, 0.5])), 0.3, 0.3
    return law(least_squares(residuals, start, loss=penalty, f_scale=scale, **options).x)


def textbook(n, d, loss, bounds=([0] * 5, [INF, INF, INF, 2, 2]), scale=0.02):
    """`curve_fit` on the raw constants and the raw loss, from the published values."""

    def law(x, e, a, b, alpha, beta):
        return e + a / x[0] ** alpha + b / x[1] ** beta

    start = np.clip([1.69, 406.4, 410.7, 0.34, 0.28], *bounds)
    robust = {"loss": "soft_l1", "f_scale": scale, "x_scale": "jac", "max_nfev": 5000}
    found, _ = curve_fit(law, np.array([n, d], dtype=float), loss, start, bounds=bounds, **robust)
    return lambda n, d: law(np.array([n, d], dtype=float), *found)


def projection(n, d, loss):
    """Nelder–Mead over the exponents, the rest by linear least squares, reweighted for outliers."""

    def columns(exponents, size, tokens):
        terms = (size / np.min(n)) ** -exponents[0], (tokens / np.min(d)) ** -exponents[1]
        return np.column_stack([np.ones(len(size)), *terms])

    def linear(exponents):
        return nnls(columns(exponents, n, d) * weights[:, None], loss * weights)

    weights, exponents = 1 / loss, (0.3, 0.3)
    for _ in range(6):
        exponents = minimize(lambda e: linear(e)[1], exponents, method="Nelder-Mead").x
        amounts = linear(exponents)[0]
        fitted = columns(exponents, n, d) @ amounts
        miss = np.abs(loss / fitted - 1)
        weights = np.sqrt(np.minimum(1, 2 * np.median(miss) / (miss + 1e-15))) / fitted
    return lambda size, tokens: columns(exponents, size, tokens) @ amounts


def bootstrap(n, d, loss, stretch=1.0, count=30):
    rng, predict = np.random.default_rng(0), solve(n, d, loss)
    picks = rng.integers(len(n), size=(count, len(n)))
    refits = [solve(n[rows], d[rows], loss[rows], ftol=1e-4) for rows in picks]

    def band(size, tokens):
        middle = predict(size, tokens)
        ends = np.quantile([each(size, tokens) for each in refits], [0.05, 0.95], axis=0)
        return middle, *(middle + stretch * (ends - middle))

    return band


def delta(n, d, loss, stretch=1.0, constants=True, noise=False):
    """Intervals from the curvature at the fit, as a method of `predict`."""
    predict = solve(n, d, loss)
    sigma = 1.48 * np.median(np.abs(np.log(predict(n, d) / loss))) * np.sqrt(len(n) / (len(n) - 5))

    def gradient(size, tokens):
        by_size = (predict(size, tokens) - predict(2 * size, tokens)) / predict(size, tokens)
        by_data = (predict(size, tokens) - predict(size, 2 * tokens)) / predict(size, tokens)
        rest = by_size * np.log(size), by_data * np.log(tokens), 1 / predict(size, tokens)
        return np.column_stack([by_size, by_data, *rest])

    def interval(size, tokens):
        leverage = ((gradient(size, tokens) @ np.linalg.pinv(gradient(n, d))) ** 2).sum(1)
        half = 1.645 * stretch * sigma * np.sqrt(constants * leverage + noise)
        return predict(size, tokens) * np.exp([-half, half])

    predict.interval = interval
    return predict


def then(change):
    """A sound fit whose predictions go through `change(predict, size, tokens, n, d)`."""

    def fitter(n, d, loss):
        predict = solve(n, d, loss)
        return lambda size, tokens: change(predict, size, tokens, n, d)

    return fitter


def on(rows):
    """A sound fit of the rows that `rows(n, d, loss)` picks."""
    return lambda *table: solve(*(column[rows(*table)] for column in table))


def through_flops(n, d, loss):
    predict = solve(n, 6 * n * d / 6 / n, loss)
    return lambda size, tokens: predict(size, tokens)


def compute_only(n, d, loss):
    flops = 6.0 * n * d
    predict = solve(flops, flops, loss)
    return lambda size, tokens: predict(6.0 * size * tokens, 6.0 * size * tokens)


def spline(n, d, loss):
    smooth = RBFInterpolator(np.log([n, d]).T, np.log(loss))
    return lambda size, tokens: np.exp(smooth(np.log([size, tokens]).T))


def quadratic(n, d, loss):
    def powers(size, tokens):
        x, y = np.log(size), np.log(tokens)
        return np.column_stack([x**0, x, y, x * x, x * y, y * y])

    weights = np.linalg.lstsq(powers(n, d), np.log(loss))[0]
    return lambda size, tokens: np.exp(powers(size, tokens) @ weights)


def sorts_in_place(n, d, loss):
    order = np.argsort(loss)
    n[:], d[:], loss[:] = n[order], d[order], loss[order]
    return solve(n, d, loss)


def shares_state(n, d, loss, latest={}):  # noqa: B006
    latest["fit"] = solve(n, d, loss)
    return lambda size, tokens: latest["fit"](size, tokens)


def screens_only_the_worst(n, d, loss):
    kept = loss < 2 * np.median(loss)
    return solve(n[kept], d[kept], loss[kept], "linear")


SOUND = {
    "L-BFGS, summed Huber, 3 starts": hoffmann,
    "least_squares, Huber of log loss": solve,
    "L-BFGS, default tolerances, 32 starts": partial(hoffmann, options={}, starts=GRID),
    "L-BFGS, mean Huber, tight tolerances": partial(hoffmann, reduce=np.mean),
    "BFGS, numerical gradient": partial(
        hoffmann, options={"gtol": 1e-8}, method="BFGS", exact=False
    ),
    "least_squares, narrow Huber": partial(solve, scale=1e-3),
    "least_squares, wide soft-L1": partial(solve, penalty="soft_l1", scale=0.1),
    "least_squares, Huber of raw loss": partial(solve, log=False, scale=0.1),
    "least_squares, Cauchy": partial(solve, penalty="cauchy", scale=0.02),
    "curve_fit, soft-L1 of raw loss": textbook,
    "variable projection, reweighted": projection,
    "bootstrap intervals": bootstrap,
    "delta-method intervals": delta,
    "prediction intervals": partial(delta, noise=True),
}
FAULTY = {
    "mean Huber stops early": partial(hoffmann, reduce=np.mean, options={}),
    "the same from 32 starts": partial(hoffmann, reduce=np.mean, options={}, starts=GRID),
    "ten iterations": partial(hoffmann, options={"maxiter": 10}),
    "swapped arguments": then(lambda predict, size, tokens, *_: predict(tokens, size)),
    "tied exponents": partial(solve, tie=lambda a, b, e, alpha, _: (a, b, e, alpha, alpha)),
    "no floor": partial(solve, tie=lambda a, b, _, alpha, beta: (a, b, -INF, alpha, beta)),
    "floor fixed at 1.69": partial(solve, tie=lambda a, b, _, *rest: (a, b, np.log(1.69), *rest)),
    "published exponents": partial(solve, tie=lambda a, b, e, *_: (a, b, e, 0.34, 0.28)),
    "exponents at most 0.5": partial(solve, bounds=(-INF, [INF, INF, INF, 0.5, 0.5])),
    "coefficients at least 100": partial(textbook, bounds=([0, 100, 100, 0, 0], INF)),
    "6ND overflows in the fit": through_flops,
    "6ND overflows in predict": then(lambda predict, n, d, *_: predict(n, 6 * n * d / 6 / n)),
    "least squares of log loss": partial(solve, penalty="linear"),
    "least squares of raw loss": partial(solve, penalty="linear", log=False),
    "Huber too wide to act": partial(solve, scale=1.0),
    "screens only gross outliers": screens_only_the_worst,
    "drops the last fifth": on(lambda n, *_: slice(len(n) * 4 // 5)),
    "weights by position": lambda n, d, loss: solve(
        n, d, loss, weights=np.linspace(0.1, 1, len(n))
    ),
    "drops sizes under 1e6": on(lambda n, *_: n > 1e6),
    "uses seven runs": on(lambda n, d, loss: np.argsort(loss)[:: len(n) // 6]),
    "1% too high": then(lambda predict, size, tokens, *_: 1.01 * predict(size, tokens)),
    "returns log loss": then(lambda predict, size, tokens, *_: np.log(predict(size, tokens))),
    "flat beyond the sweep": then(
        lambda predict, size, tokens, n, d: predict(size.clip(0, n.max()), tokens.clip(0, d.max()))
    ),
    "returns sorted losses": then(lambda predict, n, d, *_: np.sort(predict(n, d))[::-1]),
    "compute alone": compute_only,
    "interpolating spline": spline,
    "quadratic in logs": quadratic,
    "sorts its inputs in place": sorts_in_place,
    "fits share their state": shares_state,
    "intervals a third as wide": partial(delta, stretch=1 / 3),
    "bootstrap a quarter as wide": partial(bootstrap, stretch=0.25),
    "intervals of noise alone": partial(delta, constants=False, noise=True),
    "intervals 100 times too wide": partial(delta, stretch=100),
}
