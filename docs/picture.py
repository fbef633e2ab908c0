"""Draw the README's picture from the table of peers in benchmarks.md: python docs/picture.py."""

from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent


def ratios():
    section = (
        (HERE / "benchmarks.md").read_text(encoding="utf-8").split("## Beside the peers")[1].split("\n## ")[0]
    )
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]]
        for line in section.splitlines()
        if line.startswith("| ")
    ]
    return sorted((float(row[3]), f"{row[0]} · {row[1]}".replace("`", "")) for row in rows[1:])


if __name__ == "__main__":
    values, labels = zip(*ratios(), strict=True)
    figure = Figure((8, 0.22 * len(values) + 0.8), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7f62" if value >= 1 else "#b5533c" for value in values]
    bars = axes.barh(labels, [value - 1 for value in values], left=1, color=colours)
    axes.bar_label(bars, [f"{value:g}×" for value in values], padding=3, fontsize=8)
    axes.set(xscale="log", xlim=(0.2, 50), xticks=[], title="The peer's time over ours, on 2 CPU cores")
    axes.tick_params(labelsize=8, length=0, which="both")
    axes.margins(y=0.01)
    axes.spines[:].set_visible(False)
    figure.savefig(HERE / "speed.png", dpi=110)
