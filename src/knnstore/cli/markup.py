"""HTML and SVG elements. Every string is escaped unless it was made here."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from knnstore.cli.output import for_people, printable

_WIDTH, _HEIGHT = 520, 300
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 490, 24, 252


class Markup(str):
    """Text that is already safe HTML."""


def tag(name: str, *children: Any, **attributes: Any) -> Markup:
    pairs = "".join(f' {key.strip("_").replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items())
    inner = "".join(child if isinstance(child, Markup) else escape(printable(for_people(child))) for child in children)
    return Markup(f"<{name}{pairs}>{inner}</{name}>")


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Markup:
    head = [tag("tr", *(tag("th", name) for name in header))] if header else []
    return tag("table", *head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


def svg(description: str, shapes: Iterable[Markup], width: int = _WIDTH, height: int = _HEIGHT) -> Markup:
    return tag("svg", *shapes, viewBox=f"0 0 {width} {height}", role="img", aria_label=description)


def _text(x: float, y: float, content: Any, anchor: str = "middle", **attributes: Any) -> Markup:
    return tag("text", content, x=f"{x:.1f}", y=f"{y:.1f}", text_anchor=anchor, **attributes)


def _frame(across: str, up: str) -> list[Markup]:
    return [
        tag("path", d=f"M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}", class_="axis"),
        _text((_LEFT + _RIGHT) / 2, _HEIGHT - 8, across),
        _text(4, 12, up, "start"),
    ]


def bar_chart(labels: Sequence[str], counts: Sequence[int], across: str, up: str) -> Markup:
    shapes = _frame(across, up)
    step = (_RIGHT - _LEFT) / len(counts)
    width = min(0.8 * step, 80)
    for place, (label, count) in enumerate(zip(labels, counts, strict=True)):
        x, height = _LEFT + (place + 0.5) * step, (_BOTTOM - _TOP - 14) * count / max(counts)
        shapes += [
            tag(
                "rect",
                x=f"{x - width / 2:.1f}",
                y=f"{_BOTTOM - height:.1f}",
                width=f"{width:.1f}",
                height=f"{height:.1f}",
            ),
            _text(x, _BOTTOM - height - 4, f"{count:,}"),
            _text(x, _BOTTOM + 16, label),
        ]
    return svg(f"{up} by {across}", shapes)


def speed_chart(recalls: Sequence[float], speeds: Sequence[float], labels: Sequence[str]) -> Markup:
    shapes = _frame("measured recall", "queries a second")
    lowest, fastest = min(int(min(recalls) * 20) / 20, 0.95), max(speeds) * 1.1

    def place(recall: float, speed: float) -> tuple[float, float]:
        x = _LEFT + (_RIGHT - _LEFT) * (recall - lowest) / (1 - lowest)
        return round(x, 1), round(_BOTTOM - (_BOTTOM - _TOP) * speed / fastest, 1)

    for share in (0, 0.5, 1):
        recall, speed = lowest + share * (1 - lowest), share * max(speeds)
        x, y = place(recall, speed)
        shapes += [_text(x, _BOTTOM + 16, f"{recall:.3g}"), _text(_LEFT - 6, y + 4, f"{speed:,.0f}", "end")]
    points = list(map(place, recalls, speeds))
    shapes.append(tag("polyline", points=" ".join(f"{x},{y}" for x, y in points)))
    shapes += [
        tag("circle", tag("title", label), cx=x, cy=y, r=4) for (x, y), label in zip(points, labels, strict=True)
    ]
    return svg("queries a second against recall", shapes)
