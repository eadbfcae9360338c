"""Draw speed.svg from the first table of performance.md: `python docs/chart.py`."""

import re
from pathlib import Path

DOCS = Path(__file__).parent
WIDTH, LEFT, ROW, BAR, TOP = 760, 250, 34, 20, 44
STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.note { fill: #656d76 }
rect { fill: #0969da }
line { stroke: #656d76; stroke-dasharray: 3 3 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .note { fill: #9198a1 }
  rect { fill: #4493f8 }
}
"""


def bars():
    """Each workload's label, its best peer, and the ratio to that peer."""
    table = re.search(r"(^\|.*\n)+", (DOCS / "performance.md").read_text("utf-8"), re.M)[0]
    header, _, *rows = ([c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines())
    for row in (dict(zip(header, cells, strict=True)) for cells in rows):
        yield row["work"], row["best peer"].split(":")[0], float(row["ratio"].strip("*×"))


def chart():
    rows = list(bars())
    unit, height = (WIDTH - LEFT - 170) / max(ratio for *_, ratio in rows), TOP + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height + 8}" role="img">',
        f"<style>{STYLE}</style>",
        f'<text x="{LEFT}" y="20" class="note">Samples per second, relative to the fastest peer '
        "(dashed)</text>",
    ]
    for index, (label, peer, ratio) in enumerate(rows):
        top, end = TOP + ROW * index, LEFT + round(unit * ratio)
        parts += [
            f'<text x="{LEFT - 10}" y="{top + 15}" text-anchor="end">{label}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{end - LEFT}" height="{BAR}" rx="3"/>',
            f'<text x="{end + 8}" y="{top + 15}">{ratio:.1f}× <tspan class="note">{peer}</tspan>'
            "</text>",
        ]
    one = LEFT + round(unit)
    parts += [f'<line x1="{one}" x2="{one}" y1="{TOP - 12}" y2="{height}"/>', "</svg>"]
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    (DOCS / "speed.svg").write_text(chart(), "utf-8")
