"""Class labels and site names: codes for JAX, the user's own values for every output."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd


def encode_labels(values: pd.Series, argument: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each row's place among them."""
    plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    codes, distinct = pd.factorize(np.asarray(values) if plain else values)
    labels = distinct if plain else np.asarray(distinct.infer_objects())
    if labels.dtype == object and not any(isinstance(label, str | tuple) for label in labels):
        labels = np.array(labels.tolist())  # nullable and categorical numbers or booleans
    try:
        order = np.argsort(labels)
    except TypeError:
        raise TypeError(
            f"{argument} mixes labels of different types, as in {readable(labels[:10])}; "
            "convert them to one type."
        ) from None
    return labels[order], np.argsort(order).astype(np.int32)[codes]


def encode_classes(values: pd.Series, argument: str = "y") -> tuple[np.ndarray, np.ndarray]:
    """``encode_labels`` for an outcome, which must be discrete and take at least two values."""
    classes, codes = encode_labels(values, argument)
    if classes.dtype.kind == "f" and (classes % 1).any():
        raise ValueError(
            f"Unknown label type: {argument} is continuous, with values such as "
            f"{classes[classes % 1 != 0][0]:g}, but must hold class labels."
        )
    if len(classes) < 2:
        raise ValueError(
            f"{argument} has one class, {readable(classes)[0]}, but needs at least two."
        )
    return classes, codes


def readable(labels: Iterable[Any]) -> list[str]:
    """Labels as text. Floats lose the noise of float32 storage, as long as they stay distinct."""
    labels = list(labels)

    def show(digits: int) -> list[str]:
        return [f"{x:.{digits}g}" if isinstance(x, float | np.floating) else str(x) for x in labels]

    for digits in range(7, 17):
        texts = show(digits)
        if len(set(texts)) == len(texts) and not any("e+" in text for text in texts):
            return texts
    return show(17)
