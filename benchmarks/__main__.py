"""python -m benchmarks [name ...] [--device gpu]"""

import argparse
import warnings
from importlib import import_module
from pathlib import Path

from benchmarks import harness

CASES, STUDIES = {}, {}
for path in sorted(Path(__file__).parent.glob("*_speed.py")):
    CASES |= {case.name: case for case in import_module(f"benchmarks.{path.stem}").CASES}
for path in sorted(Path(__file__).parent.glob("*_coverage.py")):
    STUDIES |= import_module(f"benchmarks.{path.stem}").STUDIES


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "names",
        nargs="*",
        help=f"prefixes of speed cases ({', '.join(CASES)}), by default all that suit the device; "
        f"or `coverage`, then optionally prefixes of studies ({', '.join(STUDIES)})",
    )
    parser.add_argument("--device", default="cpu", help="cpu or gpu")
    parser.add_argument("--replications", type=int, default=500, help="of each coverage study")
    args = parser.parse_args()

    def chosen(known, prefixes):
        names = [name for name in known if name.startswith(tuple(prefixes) or "")]
        return names or parser.error(f"no name starts with {prefixes}")

    warnings.simplefilter("ignore")
    print(harness.describe_machine(args.device), flush=True)
    if args.names[:1] == ["coverage"]:
        for name in chosen(STUDIES, args.names[1:]):
            print(f"\n{name}\n{STUDIES[name](args.replications, args.device)}", flush=True)
        return
    for name in chosen(CASES, args.names):
        if args.device != "cpu" or not CASES[name].gpu_sized or name in args.names:
            print(f"\n{harness.measure(CASES[name], args.device)}", flush=True)


if __name__ == "__main__":
    main()
