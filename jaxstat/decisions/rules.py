"""How each JAX primitive acts on enclosures. A primitive with no rule here is refused."""

from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxstat.decisions import curves
from jaxstat.decisions import enclosures as arithmetic
from jaxstat.decisions.enclosures import Enclosure, rearrange, truth
from jaxstat.decisions.interpreter import Step, Unsupported, varies

# Primitives that move or add up elements, and which of their inputs are data, not indices.
MOVES = {
    **dict.fromkeys(("reshape", "squeeze", "broadcast_in_dim", "transpose", "rev"), slice(None)),
    **dict.fromkeys(("slice", "split", "concatenate", "stack", "unstack", "tile"), slice(None)),
    **dict.fromkeys(("pad", "copy", "copy_p", "reduce_sum", "cumsum"), slice(None)),
    **dict.fromkeys(("gather", "dynamic_slice"), slice(1)),
    **dict.fromkeys(("scatter", "scatter-add", "scatter_add"), slice(0, 3, 2)),
    "dynamic_update_slice": slice(2),
}
_EXPONENTS = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5}
_EXTREMES = {"reduce_max": 1, "reduce_or": 1, "reduce_min": -1, "reduce_and": -1}
_COMPARISONS = "gt", "ge", "lt", "le", "eq", "ne"
_LOGICAL = "and", "or", "not", "reduce_and", "reduce_or"


class Rules:
    """The rule that ``interpret`` needs, for θ in one region.

    Attributes:
        curved: the inputs of the steps that were not linear.
        names: of the steps that were taken.
    """

    def __init__(self, region: Any) -> None:
        self.region, self.theta = region, region.theta()
        self.curved: list[Enclosure] = []
        self.names: set[str] = set()
        self._pieces: dict[int, tuple[Enclosure, Enclosure, int]] = {}

    def __call__(self, step: Step, *inputs: Any) -> Any:
        result = self._apply(step, inputs)
        _check_dtype(step)
        return result

    def _apply(self, step: Step, inputs: tuple) -> Any:
        name, x = step.name, inputs[0]
        self.names.add(name)
        if name in MOVES:
            return self._move(step, inputs)
        if name in curves.CURVES:
            return self.follow(curves.CURVES[name], self.narrow(x))
        if name in _EXPONENTS or name == "integer_pow":
            return self._power(x, _EXPONENTS.get(name) or step.params["y"])
        if name in _EXTREMES:
            return self._extreme(_gathered(x, step.params["axes"]), _EXTREMES[name])
        if name in _COMPARISONS:
            return self._compare(name, *inputs)
        match name:
            case "stop_gradient":
                return x
            case "convert_element_type":
                return self._apply(step._replace(name="ne"), (x, 0)) if step.dtype == bool else x
            case "add" | "add_any":
                return self._add(*map(self.lift, inputs))
            case "sub":
                return self._add(self.lift(x), self._negate(self.lift(inputs[1])))
            case "neg":
                return self._negate(x)
            case "not":
                return arithmetic.add(self.lift(1), arithmetic.negate(x))
            case "mul":
                return self._multiply(*inputs)
            case "div":
                return self._divide(*inputs)
            case "pow" if varies(inputs[1]):
                logarithm = self(step._replace(name="log"), x) if varies(x) else jnp.log(x)
                return self(step._replace(name="exp"), self._multiply(logarithm, inputs[1]))
            case "pow":
                return self._power(x, self.lift(inputs[1]).middle)
            case "dot_general":
                return self._dot(x, inputs[1], step.params["dimension_numbers"])
            case "reduce_prod":
                return self._product(_gathered(x, step.params["axes"]))
            case "max" | "or":
                return self._maximum(*inputs)
            case "min" | "and":
                return self._minimum(*inputs)
            case "clamp":
                return self._minimum(self._maximum(x, inputs[1]), inputs[2])
            case "abs":
                size = self._maximum(x, arithmetic.negate(x))
                return size._replace(lower=jnp.maximum(size.lower, 0))
            case "sin" | "cos":
                return self.follow(*curves.wave(name, self.narrow(x)))
            case "sign" | "floor" | "ceil" | "round":
                x = self.narrow(x)
                return arithmetic.between(step.apply(x.lower), step.apply(x.upper), x)
            case "is_finite":
                finite = jnp.isfinite(x.lower) & jnp.isfinite(x.upper)
                return truth(finite, jnp.zeros_like(finite), x)
            case "select_n":
                return arithmetic.choose(self.lift(x), list(map(self.narrow, inputs[1:])))
        raise Unsupported(name)

    def lift(self, x: Any) -> Enclosure:
        return x if varies(x) else arithmetic.constant(x, self.theta)

    def narrow(self, x: Any) -> Enclosure:
        """The tightest ends that the region gives, which a step that is not linear needs."""
        if not varies(x):
            return self.lift(x)
        self.curved.append(x)
        return arithmetic.tighten(x, *self.region.extent(x.slope))

    def follow(self, curve: curves.Curve, x: Enclosure) -> Enclosure:
        return curves.follow(curve, x)

    def multiply(self, x: Enclosure, y: Enclosure) -> Enclosure:
        return arithmetic.multiply(x, y)

    def _power(self, x: Enclosure, exponent: Any) -> Enclosure:
        x = self.narrow(x)
        return self.follow(curves.power(x, exponent), x)

    def _move(self, step: Step, inputs: tuple) -> Any:
        places = range(len(inputs))[MOVES[step.name]]
        if any(varies(x) for place, x in enumerate(inputs) if place not in places):
            raise Unsupported(step.name, ", as an index")
        if step.name == "scatter" and step.params["update_jaxpr"] is not None:
            raise Unsupported(".at[].apply")
        if step.params.get("update_jaxpr") and step.dtype != self.theta.lower.dtype:
            raise Unsupported(step.name, f", into an array of type {step.dtype}")

        def move(*data: Array) -> Any:
            given = dict(enumerate(inputs)) | dict(zip(places, data, strict=True))
            return step.apply(*given.values())

        return rearrange(move, *(self.lift(inputs[place]) for place in places))

    def _add(self, x: Enclosure, y: Enclosure) -> Enclosure:
        """A term goes inside a maximum, which makes a regret such as max(θ) − θ[a] exact."""
        for one, other in (x, y), (y, x):
            if id(one) in self._pieces and other.lower.ndim == 0:
                _, pieces, side = self._pieces[id(one)]
                return self._extreme(arithmetic.add(pieces, other), side)
        return arithmetic.add(x, y)

    def _negate(self, x: Enclosure) -> Enclosure:
        result = arithmetic.negate(x)
        if id(x) in self._pieces:
            _, pieces, side = self._pieces[id(x)]
            self._pieces[id(result)] = result, arithmetic.negate(pieces), -side
        return result

    def _extreme(self, pieces: Enclosure, side: int) -> Enclosure:
        turn = arithmetic.negate if side < 0 else lambda x: x
        result = turn(arithmetic.largest(turn(pieces), self.narrow))
        if result.lower.ndim == 0:
            self._pieces[id(result)] = result, pieces, side  # holding it keeps its id in use
        return result

    def _maximum(self, x: Any, y: Any) -> Enclosure:
        return arithmetic.maximum(self.narrow(x), self.narrow(y), self.narrow)

    def _minimum(self, x: Any, y: Any) -> Enclosure:
        opposites = (arithmetic.negate(self.lift(z)) for z in (x, y))
        return arithmetic.negate(self._maximum(*opposites))

    def _multiply(self, x: Any, y: Any) -> Enclosure:
        if x is y:
            return self._power(x, 2)
        if varies(x) and varies(y):
            return self.multiply(self.narrow(x), self.narrow(y))
        x, factor = (x, y) if varies(x) else (y, x)
        return arithmetic.scale(x, self.lift(factor).middle)

    def _divide(self, x: Any, y: Any) -> Enclosure:
        if varies(y):
            x, y = self.narrow(x) if varies(x) else x, self.narrow(y)
            quotient = self._multiply(x, self.follow(curves.power(y, -1), y))
        else:
            quotient = self._multiply(x, 1 / self.lift(y).middle)
        return arithmetic.with_quotient_ends(quotient, self.lift(x), self.lift(y))

    def _product(self, factors: Enclosure) -> Enclosure:
        """Over the first axis, by halves, so that the program grows with the log of its length."""
        while (n := len(factors.lower)) > 1:
            pairs = (jax.tree.map(itemgetter(slice(k, n - n % 2, 2)), factors) for k in (0, 1))
            factors = jax.tree.map(
                lambda new, old: jnp.concatenate([new, old[2 * len(new) :]]),
                self._multiply(*pairs),
                factors,
            )
        return jax.tree.map(itemgetter(0), factors)

    def _dot(self, x: Any, y: Any, dimensions: tuple) -> Enclosure:
        """Products of operands laid out as (summed, batch, free in x, free in y), added up."""
        shared = [(*summed, *batch) for summed, batch in zip(*dimensions, strict=True)]
        free = [jnp.ndim(z.lower if varies(z) else z) - len(shared[0]) for z in (x, y)]

        def lay_out(side: int, array: Array) -> Array:
            n = len(shared[side])
            start = n if side else n + free[0]
            array = jnp.moveaxis(array, shared[side], range(n))
            return jnp.expand_dims(array, range(start, start + free[1 - side]))

        left, right = (
            rearrange(partial(lay_out, side), z) if varies(z) else lay_out(side, z)
            for side, z in enumerate((x, y))
        )
        squares = x is y and shared[0] == shared[1] and not free[0]
        products = self._multiply(left, left if squares else right)
        summed = tuple(range(len(dimensions[0][0])))
        total = jax.tree.map(partial(jnp.sum, axis=summed), products)
        if varies(x) and varies(y):
            return total
        # The slope is most of the work, and with a constant factor it is one matrix product.
        operands = (z.slope if varies(z) else self.lift(z).middle for z in (x, y))
        contract = partial(jax.lax.dot_general, dimension_numbers=dimensions)
        axes = [-1 if varies(z) else None for z in (x, y)]
        return total._replace(slope=jax.vmap(contract, axes, -1)(*operands))

    def _compare(self, name: str, x: Any, y: Any) -> Enclosure:
        if x is y:  # how JAX asks for NaN
            zero = jnp.where(jnp.isnan(x.lower) | jnp.isnan(x.upper), jnp.nan, 0)
            lower = upper = zero
        else:
            x, y = (y, x) if name in ("lt", "le") else (x, y)
            lower, upper, *_ = self.narrow(
                arithmetic.add(self.lift(x), arithmetic.negate(self.lift(y)))
            )
        equal, unequal = (lower == 0) & (upper == 0), (lower > 0) | (upper < 0)
        verdicts = {
            **dict.fromkeys(("gt", "lt"), (lower > 0, upper <= 0)),
            **dict.fromkeys(("ge", "le"), (lower >= 0, upper < 0)),
            "eq": (equal, unequal),
            "ne": (unequal, equal),
        }
        return truth(*verdicts[name], self.theta)


def _gathered(x: Enclosure, axes: tuple) -> Enclosure:
    """With the given axes merged into a first one."""

    def gather(field: Array) -> Array:
        field = jnp.moveaxis(field, axes, range(len(axes)))
        return field.reshape(-1, *field.shape[len(axes) :])

    return jax.tree.map(gather, x)


def _check_dtype(step: Step) -> None:
    """Enclosures hold real numbers. Of other types, only conditions and counts act like those."""
    dtype = jnp.dtype(step.dtype)
    if dtype.kind == "b":
        sound = step.name not in ("add", "dot_general", "scatter-add", "scatter_add")
    else:
        rounds = step.name in ("div", "pow") or jnp.dtype(step.source).kind == "f"
        counts = dtype.kind == "i" and not rounds
        sound = (dtype.kind == "f" or counts) and dtype.itemsize >= 4 and step.name not in _LOGICAL
    if not sound:
        raise Unsupported(step.name, f", to a result of type {dtype}")
