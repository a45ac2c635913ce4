"""Draws the races as an SVG bar chart."""

_TITLES = {
    "slow-sink": "One POST per event, sink takes 50 ms",
    "fast-sink": "One POST per event, instant sink",
    "batched": "Batches of 100, syslog-ng on its reliable disk buffer",
}
_LEFT = 100
_MAX_WIDTH = 440
_ROW = 22


def draw(results):
    peak = max(rate for rates in results.values() for rate in rates.values())
    shapes = [_text(12, 22, "Entries a second", 'font-size="15" font-weight="bold"')]
    y = 30
    for race, rates in results.items():
        y += _ROW
        shapes.append(_text(12, y, _TITLES[race], 'font-weight="bold"'))
        for contender, rate in rates.items():
            y += _ROW
            width = max(1, round(rate / peak * _MAX_WIDTH))
            colour = "#1f6feb" if contender == "logmq" else "#9aa4af"
            shapes += [
                _text(_LEFT - 8, y, contender, 'text-anchor="end"'),
                f'<rect x="{_LEFT}" y="{y - 13}" width="{width}" height="16" fill="{colour}"/>',
                _text(_LEFT + width + 6, y, f"{rate:,.0f}"),
            ]
        y += _ROW // 2
    size = f'width="620" height="{y + 6}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _text(x, y, words, style=""):
    return f'<text x="{x}" y="{y}" {style}>{words}</text>'
