"""Bar charts of the time per batch, as text and as SVG.

Bars are linear, on a scale for each workload. One too long for that scale is cut and says so.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.report import number
from peers.race import Standings
from peers.runners import UPFUSE, VARIANTS
from peers.summary import speedup

TITLE = "Milliseconds per upsert batch; shorter is better"
# The scale ends at this multiple of the fastest peer's time, or at upfuse's if that is longer.
SCALE_LIMIT = 4.0
TEXT_BAR_WIDTH = 48
PANEL_COLUMNS, PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, LINE_HEIGHT, MARGIN = 2, 480, 135, 190, 19, 16


@dataclass(frozen=True)
class Bar:
    engine: str
    share: float
    cut: bool
    label: str


def heading(standings: Standings) -> str:
    check = speedup(standings)
    lead = f": {check.figure:.1f}x the speed of {standings.fastest_peer}" if check else ""
    return standings.workload.name + lead


def bars_of(standings: Standings) -> list[Bar]:
    times = {name: entry.batch_ms for name, entry in standings.entries.items()}
    times = {name: ms for name, ms in times.items() if name not in VARIANTS}
    limit = max(SCALE_LIMIT * 1000 * (standings.pace_s or 0), times.get(UPFUSE, 0))
    scale = min(limit, max(times.values(), default=0))
    return [
        Bar(
            name,
            min(ms / scale, 1),
            ms > scale,
            number(ms) + (", stopped early" if standings.stopped_early(name) else ""),
        )
        for name, ms in sorted(times.items(), key=lambda item: item[1])
    ]


def text_chart(results: Sequence[Standings]) -> str:
    lines = ["", TITLE]
    for standings in results:
        lines += ["", heading(standings)]
        bars = bars_of(standings)
        width = max((len(bar.engine) for bar in bars), default=0)
        for bar in bars:
            body = "#" * max(1, round(bar.share * TEXT_BAR_WIDTH)) + (">" if bar.cut else "")
            lines.append(f"  {bar.engine:{width}} {body} {bar.label}")
    return "\n".join(lines)


def svg_panel(standings: Standings) -> str:
    parts = [f'<text font-weight="bold">{heading(standings)}</text>']
    for line, bar in enumerate(bars_of(standings), start=1):
        y, length = line * LINE_HEIGHT, max(1, round(bar.share * BAR_WIDTH))
        tip = 8 if bar.cut else 0
        colour = "#d9480f" if bar.engine == UPFUSE else "#adb5bd"
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{y}" text-anchor="end">{bar.engine}</text>',
            f'<path d="M{LABEL_WIDTH} {y - 12}h{length}l{tip} 7l-{tip} 7h-{length}z"'
            f' fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + length + tip + 6}" y="{y}">{bar.label}</text>',
        ]
    return "\n".join(parts)


def svg_chart(results: Sequence[Standings]) -> str:
    panel_height = LINE_HEIGHT * (2 + max(len(bars_of(standings)) for standings in results))
    top = MARGIN + 3 * LINE_HEIGHT
    width = 2 * MARGIN + PANEL_COLUMNS * PANEL_WIDTH
    height = top + panel_height * -(-len(results) // PANEL_COLUMNS)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#212529">',
        f"<title>{TITLE}</title>",
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{MARGIN}" y="{MARGIN + LINE_HEIGHT}" font-size="16">'
        f"{TITLE}. A pointed bar runs off the scale.</text>",
    ]
    for index, standings in enumerate(results):
        row, column = divmod(index, PANEL_COLUMNS)
        x, y = MARGIN + column * PANEL_WIDTH, top + row * panel_height
        parts.append(f'<g transform="translate({x} {y})">\n{svg_panel(standings)}\n</g>')
    return "\n".join([*parts, "</svg>\n"])
