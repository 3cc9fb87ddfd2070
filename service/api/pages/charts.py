"""Draws line charts as inline SVG. The stylesheet styles them, and they hold no user's text."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import ClassVar, Literal
from xml.etree.ElementTree import Element

from service.api.pages.rendering import shown

_MAX_DOTS = 20


@dataclass(frozen=True)
class Series:
    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    look: Literal["first", "second", "guide", "band"] = "first"
    filled: bool = False

    @classmethod
    def counted(
        cls, name: str, y: Sequence[float | None], look: Literal["first", "second"] = "first"
    ) -> "Series":
        """Make a series whose x values are 1, 2, 3 and so on."""
        return cls(name, range(1, len(y) + 1), y, look)

    @classmethod
    def histogram(
        cls,
        name: str,
        edges: list[float],
        counts: list[int],
        look: Literal["first", "second"] = "first",
    ) -> "Series":
        """Make the outline of a histogram whose heights are percentages of the rows."""
        total = sum(counts)
        heights = [100 * count / total for count in counts for _ in range(2)]
        return cls(name, sorted(edges * 2), [0, *heights, 0], look, filled=True)


@dataclass(frozen=True)
class Chart:
    kind: ClassVar[str] = "chart"

    title: str
    note: str
    x_title: str
    y_title: str
    series: list[Series]
    x_labels: dict[int, str] | None = None
    """The labels of the ticks, if x is not a continuous scale."""
    y_range: tuple[float, float] | None = None

    def svg(self) -> str:
        pygal = _pygal()
        chart = pygal.XY(
            width=400,
            height=270,
            margin=6,
            margin_right=18,
            margin_top=10,
            style=pygal.style.Style(label_font_size=11, major_label_font_size=11),
            css=[],
            js=[],
            show_legend=False,
            disable_xml_declaration=True,
            x_title=self.x_title,
            y_title=self.y_title,
            range=self.y_range,
            min_scale=3,
            max_scale=6,
            truncate_label=-1,
            value_formatter=_tick,
            x_value_formatter=_tick,
        )
        if self.x_labels:
            chart.x_labels = [{"value": x, "label": text} for x, text in self.x_labels.items()]
        for series in self.series:
            points = [(x, y) for x, y in zip(series.x, series.y, strict=True) if y is not None]
            dotted = len(points) <= _MAX_DOTS and series.look != "guide" and not series.filled
            chart.add(series.name, points, fill=series.filled, show_dots=dotted)
        chart.add_xml_filter(self._restyle)
        return str(chart.render())

    def _restyle(self, root: Element) -> Element:
        # The page's policy forbids Pygal's inline script and styles, and its title says "Pygal".
        for unwanted in ("defs", "title", "g[@style]"):
            for parent in root.findall(f".//{unwanted}/.."):
                for child in parent.findall(unwanted):
                    parent.remove(child)
        for at, series in enumerate(self.series):
            for group in root.findall(f".//g[@class='series serie-{at} color-{at}']"):
                group.set("class", f"series {series.look}")
        return root


@cache
def _pygal() -> ModuleType:
    """Import Pygal, and remove its import hook, which would make every failed import warn."""
    pygal = import_module("pygal")
    sys.meta_path[:] = [one for one in sys.meta_path if type(one) is not pygal.PluginImportFixer]
    return pygal


def _tick(value: float) -> str:
    return shown(float(value)) if abs(value) < 1e10 else f"{value:.4g}"
