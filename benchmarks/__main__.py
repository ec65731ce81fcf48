"""python -m benchmarks [name ...] [--device gpu] [--publish]"""

import argparse
import warnings

from benchmarks import harness, table
from benchmarks.catalogue import CASES, ONE_PER_FAMILY, STUDIES


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "names",
        nargs="*",
        help=f"prefixes of speed cases ({', '.join(CASES)}); "
        f"or `coverage`, then optionally prefixes of studies ({', '.join(STUDIES)})",
    )
    parser.add_argument(
        "--device",
        default="cpu",
        help="on any but cpu, the cases are checked against the CPU's results and need no peer",
    )
    parser.add_argument("--replications", type=int, default=500, help="of each coverage study")
    parser.add_argument("--publish", action="store_true", help="update docs/benchmarks.md")
    args = parser.parse_args()
    if args.publish and args.device != "cpu":
        parser.error("the published table is the CPU's")

    def chosen(known, prefixes):
        names = [name for name in known if name.startswith(tuple(prefixes) or "")]
        return names or parser.error(f"no name starts with {prefixes}")

    warnings.simplefilter("ignore")
    print(harness.describe_machine(args.device), flush=True)
    if args.names[:1] == ["coverage"]:
        for name in chosen(STUDIES, args.names[1:]):
            print(f"\n{name}\n{STUDIES[name](args.replications, args.device)}", flush=True)
        return

    names, measure = chosen(CASES, args.names), harness.against_cpu
    if args.device == "cpu":
        names = [name for name in names if name in args.names or not CASES[name].gpu_sized]
        measure = harness.measure
    elif not args.names:
        names = [*ONE_PER_FAMILY, *(name for name in names if CASES[name].gpu_sized)]
    for name in names:
        timing = measure(CASES[name], args.device)
        print(f"\n{timing}", flush=True)
        if args.publish:
            table.publish(timing, CASES)
    if args.publish:
        table.chart(table.read_rows()).savefig(table.PAGE.with_suffix(".png"), dpi=90)


if __name__ == "__main__":
    main()
