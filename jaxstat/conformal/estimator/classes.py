"""Which class each column of probabilities stands for."""

from typing import Any

import numpy as np
import pandas as pd

from jaxstat.frontend.labels import encode_classes, encode_labels, readable
from jaxstat.frontend.tables import as_column, has_names


def find_classes(declared: Any, model: Any, output: Any, y: Any) -> np.ndarray:
    """From the option, the model or the output's column names; from y only if it shows them all.

    ``output`` is None when the model is yet to be fitted.
    """
    known = None if output is None else getattr(model, "classes_", None)
    if declared is not None:
        labels, codes = encode_labels(as_column(declared, "classes"), "classes")
        if len(labels) != len(codes):
            raise ValueError(f"classes repeats a label: {readable(labels[codes])}.")
        if known is not None and labels[codes].tolist() != np.asarray(known).tolist():
            raise ValueError(f"classes differs from the model's, {readable(known)}; leave it out.")
        return labels[codes]
    if known is not None:
        return np.array(known)
    if output is None:
        return encode_classes(y)[0]
    labels = encode_labels(y, "y")[0]
    if has_names(output) and (_places(labels, output.columns) >= 0).any():
        columns = output.columns
        if labels.dtype.kind in "iuf" and all(str(name).lstrip("-").isdigit() for name in columns):
            return np.array(columns, int)  # polars and CSV files name columns by text
        places = _places(columns, labels)
        return labels[places] if places.min() >= 0 else np.array(columns)
    n_classes = max(2, np.shape(output)[1]) if np.ndim(output) > 1 else 2
    if len(labels) == n_classes:
        return labels
    # Without a 0, the labels might count from 1 and lack the last class.
    if set(labels.tolist()) <= set(range(n_classes)) and (labels[0] == 0 or n_classes == 2):
        return np.arange(n_classes)
    raise ValueError(
        f"There are probabilities for {n_classes} classes, but y has the labels "
        f"{readable(labels[:20])}. Pass classes, with a label for each column, such as "
        f"classes=range({n_classes})."
    )


def class_codes(y: Any, classes: np.ndarray) -> np.ndarray:
    codes, labels = pd.factorize(y)
    places = _places(labels, classes)
    if (places < 0).any():
        raise ValueError(
            f"y has the labels {readable(labels[places < 0][:10])}, which the model cannot "
            f"predict; its classes are {readable(classes[:20])}."
        )
    return places[codes]


def in_class_order(table: Any, classes: np.ndarray, argument: str) -> Any:
    """A frame whose columns name the classes, in their order. Other tables go by position."""
    if not has_names(table) or table.shape[1] == 1:
        return table
    places = _places(classes, table.columns)
    if places.max() >= 0 > places.min():
        raise ValueError(f"{argument} lacks the classes {readable(classes[places < 0])}.")
    return table if places.max() < 0 else table.iloc[:, places]


def _places(labels: Any, among: Any) -> np.ndarray:
    """Where each label is, by value or else by its text; −1 if nowhere."""
    among = among.tolist()
    places = {str(x): i for i, x in enumerate(among)} | {x: i for i, x in enumerate(among)}
    return np.array([places.get(x, places.get(str(x), -1)) for x in labels.tolist()])
