"""Every speed case and coverage study, from the files named after their families."""

from importlib import import_module
from pathlib import Path

CASES, STUDIES = {}, {}
for path in sorted(Path(__file__).parent.glob("*_speed.py")):
    CASES |= {case.name: case for case in import_module(f"benchmarks.{path.stem}").CASES}
for path in sorted(Path(__file__).parent.glob("*_coverage.py")):
    STUDIES |= import_module(f"benchmarks.{path.stem}").STUDIES

ONE_PER_FAMILY = (
    "cgdro-standard",
    "maximin-typical",
    "m-refits-glm",
    "m-refits-own",
    "semi-logistic",
    "garma-many",
    "kernel-exact-5000",
    "kernel-forecast",
    "conformal-aps",
    "decisions-winner-200",
    "error-rate-exact",
    "outliers-many",
    "extremes-bootstrap",
    "counterfactual-tarnet",
    "sparse-target-chosen",
    "correlation-batch",
)
