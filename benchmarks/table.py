"""The table and the chart of docs/benchmarks.md. The table is the only record of the figures."""

import re
from pathlib import Path

PAGE = Path(__file__).parent.parent / "docs" / "benchmarks.md"
COLUMNS = "case", "job", "first call", "later calls", "memory", "fastest peer", "ratio", "others"
_TABLE = re.compile(r"^\| case \| job \|.*?\n(?!\|)", re.DOTALL | re.MULTILINE)


def row_of(timing):
    ratios = {name: timing.peers[name] / timing.later for name in timing.peers}
    fastest, *others = sorted(ratios, key=ratios.get) or [None]
    return [
        timing.case.name,
        timing.case.description,
        as_seconds(timing.first_call),
        as_seconds(timing.later),
        "" if timing.peak_gb is None else f"{timing.peak_gb:.1f} GB",
        "" if fastest is None else f"{fastest}, {as_seconds(timing.peers[fastest])}",
        "" if fastest is None else f"{_figure(ratios[fastest])}x",
        "; ".join(f"{name} {_figure(ratios[name])}x" for name in others),
    ]


def read_rows():
    lines = _TABLE.search(PAGE.read_text("utf-8"))[0].splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def publish(timing, order):
    """Replace the case's row, and keep the rows in the ``order`` of their names."""
    rows = {row[0]: row for row in [*read_rows(), row_of(timing)]}
    lines = [COLUMNS, ["---"] * len(COLUMNS), *(rows[name] for name in order if name in rows)]
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    PAGE.write_text(_TABLE.sub(lambda _: table, PAGE.read_text("utf-8")), "utf-8")


def chart(rows):
    """Each case's ratio to its fastest peer, as a Matplotlib figure."""
    import matplotlib.pyplot as plt

    ratios = {row[0]: float(row[6][:-1].replace(",", "")) for row in rows if row[6]}
    figure, ax = plt.subplots(figsize=(7, 1 + 0.16 * len(ratios)), layout="constrained")
    colours = ["C2" if x >= 2 else "C7" if x >= 1 else "C3" for x in ratios.values()]
    ax.barh(list(ratios), [x - 1 for x in ratios.values()], left=1, color=colours)
    ax.axvline(1, color="black", linewidth=0.8)
    ax.axvline(2, color="black", linewidth=0.8, linestyle=":")
    ax.set(xscale="log", xlabel="the fastest peer's time over jaxstat's", ylim=(len(ratios), -1))
    ax.xaxis.set_major_formatter("{x:g}x")
    ax.tick_params("y", labelsize=7)
    return figure


def _figure(value):
    """Two significant digits."""
    return f"{float(f'{value:.2g}'):,.12g}"


def as_seconds(value):
    if value < 1e-3:
        return f"{_figure(value * 1e6)} µs"
    return f"{_figure(value * 1e3)} ms" if value < 0.1 else f"{_figure(value)} s"
