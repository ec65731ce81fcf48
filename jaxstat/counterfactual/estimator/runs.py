"""Training many networks side by side, whether they differ by seed, fold, option or data set."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import expit, logit

from jaxstat.counterfactual.batches import Matched, Stratified
from jaxstat.counterfactual.estimator import neighbours
from jaxstat.counterfactual.estimator.data import Study
from jaxstat.counterfactual.estimator.recipes import DISTANCES, Recipe
from jaxstat.counterfactual.estimator.representation import Representation
from jaxstat.counterfactual.network import Network
from jaxstat.counterfactual.training import STEPS_PER_ROUND, Rows, Settings, Trained, shrink, train
from jaxstat.engine.rows import map_rows
from jaxstat.frontend.cores import count_cores
from jaxstat.frontend.draws import key_of, run_each
from jaxstat.frontend.padding import capacity, pad_rows, pad_weights
from jaxstat.frontend.runtime import Program, Runtime

_CPU_BATCH, _GPU_BATCH = 5, 256  # a batch waits for its slowest network


@dataclass(eq=False)
class Start:
    """What a seed decides, whichever recipe it is trained by."""

    study: Study
    propensity: np.ndarray
    training: np.ndarray  # row numbers
    validation: np.ndarray
    key: np.ndarray
    number: int
    representation: Representation | None

    def __post_init__(self) -> None:
        self._matches: dict[tuple, np.ndarray] = {}

    def sampler(self, recipe: Recipe, offset: int) -> Stratified | Matched:
        """``offset`` is where the study's rows begin among those of all studies."""
        study, rows, size = self.study, self.training, capacity(len(self.study.y))
        arms = study.arms[rows]
        counts = np.bincount(arms).astype(np.int32)
        if recipe.match_on is None:
            ordered = (offset + rows[np.argsort(arms, kind="stable")]).astype(np.int32)
            shares = counts / len(rows)
            if recipe.balance_arms:
                shares = counts / np.bincount(arms, study.weights[rows]) / len(counts)
            return Stratified(pad_rows(ordered, size), counts, shares.astype(np.float32))
        return Matched(
            pad_rows((offset + rows).astype(np.int32)[self._match(recipe)], size),
            pad_rows(arms, size),
            np.int32(len(rows)),
            np.minimum(counts, recipe.n_matches, dtype=np.int32),
            np.float32(recipe.match_share),
        )

    def baseline(self) -> np.ndarray:
        """Each arm's best constant output on the training rows."""
        study, rows = self.study, self.training
        arms, weights = study.arms[rows], study.weights[rows]
        totals = np.bincount(arms, weights * study.outcome.standardise(study.y[rows]))
        means = totals / np.bincount(arms, weights)
        if study.outcome.binary:  # half a row of each value keeps the log odds finite
            counts = np.bincount(arms)
            means = logit((counts * means + 0.5) / (counts + 1))
        return means.astype(np.float32)

    def _match(self, recipe: Recipe) -> np.ndarray:
        if (rule := (recipe.match_on, recipe.n_matches)) not in self._matches:
            found = neighbours.match(self.study, self.propensity, *rule, self.training)
            self._matches[rule] = found.rows
        return self._matches[rule]


class _Item(NamedTuple):
    key: np.ndarray
    number: np.ndarray
    representation: Representation | None
    sampler: Stratified | Matched
    validation: np.ndarray
    validation_weights: np.ndarray
    baseline: np.ndarray
    settings: Settings


def train_all(runtime: Runtime, runs: Sequence[tuple[Start, Recipe]]) -> list[Trained]:
    """Runs whose shapes agree share a program, and are vmapped together."""
    alike = defaultdict(list)
    for place, (start, recipe) in enumerate(runs):
        study = start.study
        shapes = study.X.shape[1], capacity(len(study.y)), jax.tree.structure(start.representation)
        sampler = recipe.match_on and recipe.n_matches
        alike[_program(start, recipe), _rounds(study, recipe), shapes, sampler].append(place)
    results: dict[int, Trained] = {}
    for (program, rounds, *_), places in alike.items():
        trained = _train_alike(runtime, program, rounds, [runs[place] for place in places])
        results |= {place: jax.tree.map(itemgetter(i), trained) for i, place in enumerate(places)}
    return [results[place] for place in range(len(runs))]


def with_batches_for(runtime: Runtime, n_runs: int) -> Runtime:
    """Equally many batches for each core or device, unless the user has set their size."""
    lanes = count_cores() if runtime.on_cpu and len(runtime.devices) == 1 else len(runtime.devices)
    n_batches = lanes * -(-n_runs // (lanes * (_CPU_BATCH if runtime.on_cpu else _GPU_BATCH)))
    return runtime.replace(batch_size=runtime.batch_size or -(-n_runs // n_batches))


def predict(
    runtime: Runtime, study: Study, networks: Sequence[Network], X: np.ndarray
) -> np.ndarray:
    """(rows, arms): the networks' mean prediction for standardised rows, in the units of y."""
    padded, outcome = pad_rows(X.astype(np.float32)), study.outcome
    outputs = (runtime.run(Program.of(_outputs), network, padded)[: len(X)] for network in networks)
    total = sum(map(expit if outcome.binary else np.asarray, (x.astype(float) for x in outputs)))
    return outcome.centre + outcome.scale * np.asarray(total) / len(networks)


def _train_alike(
    runtime: Runtime, program: Program, rounds: int, runs: Sequence[tuple[Start, Recipe]]
) -> Trained:
    studies = {id(start.study): start.study for start, _ in runs}
    sizes = [len(study.y) for study in studies.values()]
    offsets = dict(zip(studies, np.cumsum([0, *sizes]).tolist(), strict=False))
    rows = jax.tree.map(
        lambda *parts: pad_rows(np.concatenate(parts)), *map(_rows, studies.values())
    )
    # At least the default quarter, so that folds and nearby sizes share a program.
    room = capacity(max(capacity(max(sizes)) // 4, *(len(start.validation) for start, _ in runs)))
    items = [_item(start, recipe, offsets[id(start.study)], room) for start, recipe in runs]

    return run_each(
        with_batches_for(runtime, len(runs)),
        program,
        jax.tree.map(lambda *parts: np.stack(parts), *items),
        (rows, np.int32(rounds)),
        floats_each=room,
        label="networks",
    )


def _rounds(study: Study, recipe: Recipe) -> int:
    """An epoch draws about half as many rows of each arm as the study has in all."""
    return -(-len(study.y) // (2 * recipe.minibatch * STEPS_PER_ROUND))


def _rows(study: Study) -> Rows:
    X, y, weights = study.X, study.outcome.standardise(study.y), study.weights
    return Rows(X.astype(np.float32), y.astype(np.float32), study.arms, weights.astype(np.float32))


def _item(start: Start, recipe: Recipe, offset: int, room: int) -> _Item:
    penalty = recipe.penalty / len(start.training)
    settings = Settings(
        *np.array([recipe.learning_rate, penalty, recipe.alpha], np.float32),
        *np.array([recipe.patience or recipe.max_epochs, recipe.max_epochs], np.int32),
    )
    return _Item(
        start.key,
        np.uint32(start.number),
        start.representation,
        start.sampler(recipe, offset),
        pad_rows(offset + start.validation, room),
        pad_weights(start.study.weights[start.validation].astype(np.float32), room),
        start.baseline(),
        settings,
    )


def _program(start: Start, recipe: Recipe) -> Program:
    return Program.of(
        _train_one,
        hot=True,
        n_arms=start.study.n_arms,
        sizes=(recipe.width, recipe.depth, recipe.head_depth),
        distance=DISTANCES[recipe.distance] if recipe.alpha else None,
        binary=start.study.outcome.binary,
        minibatch=recipe.minibatch,
    )


def _train_one(
    item: _Item, rows: Rows, rounds: jax.Array, *, n_arms: int, sizes: tuple, **options: Any
) -> Trained:
    init_key, batch_key = jax.random.split(key_of(item.key, item.number))
    network = Network.init(
        init_key,
        rows.X.shape[1],
        n_arms,
        **dict(zip(("width", "depth", "head_depth"), sizes, strict=True)),
        representation=item.representation,
    )
    validation = jax.tree.map(itemgetter(item.validation), rows)
    validation = validation._replace(weights=item.validation_weights)
    trained = train(
        batch_key, network, rows, item.sampler, validation, item.settings, rounds=rounds, **options
    )
    return shrink(trained, item.baseline, validation, options["binary"])


def _outputs(network: Network, X: jax.Array) -> jax.Array:
    return map_rows(network, X)
