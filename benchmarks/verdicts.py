"""How often a verdict is false, and how often it finds a real difference: python -m benchmarks.verdicts"""

from collections.abc import Callable

import numpy as np
import typer

from rlviz.analysis.statistics import bootstrap_band, contrasts, interquartile_mean

Draw = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]
SCORES: dict[str, Draw] = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "heavy-tailed (Cauchy)": lambda rng, shape: rng.standard_cauchy(shape),
    "skewed (log-normal)": lambda rng, shape: rng.lognormal(size=shape),
    "two clumps": lambda rng, shape: 10 * (rng.random(shape) < 0.6) + rng.normal(size=shape),
    "tied (half at the best score)": lambda rng, shape: np.minimum(rng.normal(size=shape), 0),
    "tied (0 or 1)": lambda rng, shape: 1.0 * (rng.random(shape) < 0.5),
    "normal, correlated by seed": lambda rng, shape: rng.normal(size=shape) + rng.normal(size=shape[-1]),
}
DESIGNS = [(2, 5), (2, 7), (2, 10), (4, 5), (4, 10)]
"""Groups, and seeds in each."""
SEEDS = (5, 10, 20)


def names_a_difference(groups: np.ndarray) -> bool:
    return any(found.outcome in ("higher", "lower") for found in contrasts(list(groups[1:]), groups[0]))


def bootstrap_names_one(groups: np.ndarray, rng: np.random.Generator) -> bool:
    """The usual alternative: whether a 95% percentile interval of a difference from the baseline leaves out 0."""
    seeds = groups.shape[1]
    baseline, *others = (interquartile_mean(rng.choice(scores, (seeds, 1_000))) for scores in groups)
    return any(np.prod(np.quantile(other - baseline, [0.025, 0.975])) > 0 for other in others)


def band_covers_zero(scores: np.ndarray) -> bool:
    low, high = bootstrap_band(scores)
    return low <= 0 <= high


def main(trials: int = 4_000, seed: int = 0) -> None:
    rng = np.random.default_rng(seed)

    def row(title: str, event: Callable[[np.ndarray], bool], draw: Draw, shapes: list[tuple[int, ...]]) -> None:
        rates = [np.mean([event(draw(rng, shape)) for _ in range(trials)]) for shape in shapes]
        print(f"| {title} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)

    def shifted(mean: float, spread: float = 1) -> Draw:
        return lambda rng, shape: rng.normal([[0], [mean]], [[1], [spread]], shape)

    print(f"False verdicts in {trials:,} comparisons of groups that are alike, by (groups, seeds): {DESIGNS}")
    for title, draw in SCORES.items():
        row(title, names_a_difference, draw, DESIGNS)
    row("normal, by a percentile bootstrap", lambda groups: bootstrap_names_one(groups, rng), SCORES["normal"], DESIGNS)
    print(f"Verdicts on two normal groups, by seeds: {SEEDS}")
    pairs = [(2, seeds) for seeds in SEEDS]
    row("means 1 deviation apart", names_a_difference, shifted(1), pairs)
    row("means 2 deviations apart", names_a_difference, shifted(2), pairs)
    row("equal means, one with 4 times the deviation", names_a_difference, shifted(0, 4), pairs)
    row("the band holds the true value", band_covers_zero, SCORES["normal"], [(seeds,) for seeds in SEEDS])


if __name__ == "__main__":
    typer.run(main)
