"""The worked example: ``python -m jaxstat``."""

import time


def main() -> None:
    started = time.perf_counter()
    import pandas as pd

    from jaxstat import CGDRO
    from jaxstat.dro import designs

    columns = ["age", "blood pressure", "glucose", "prior stays"]
    effects = {"North": [1, 0.1, 0.6, 0], "East": [0.2, 0.9, 0.6, 0], "South": [1.2, 1, 0.7, 0.3]}
    data = designs.logit(list(effects.values()), n=2000, n_target=5000).sample(random_state=0)
    patients = pd.DataFrame(data["X"], columns=columns).assign(
        outcome=pd.Index(["home", "readmitted"])[data["y"]],
        hospital=pd.Index(effects)[data["sources"]],
    )
    target = pd.DataFrame(data["X_target"], columns=columns)
    print("Three simulated hospitals with labels, and a target hospital without.\n")

    def analyse() -> object:
        return (
            CGDRO().fit(patients, "outcome", sources="hospital", X_target=target).infer().summary()
        )

    print(analyse())
    first = time.perf_counter()
    analyse()
    print(
        f"\nTime: {first - started:.1f} s with imports and compilation, "
        f"{time.perf_counter() - first:.2f} s for the same fit and intervals again."
    )


if __name__ == "__main__":
    main()
