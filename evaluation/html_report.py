"""One self-contained page about an evaluation."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment
from matplotlib.figure import Figure
from PIL import Image, ImageOps

from ..core.store.manifest import replace_file
from .output import ALL, Headline, Table

THUMBNAIL = (260, 260)

Gallery = Sequence[tuple[np.ndarray, str]]  # Pictures and their captions.


@dataclass(frozen=True)
class Curve:
    x_label: str
    y_label: str
    x: Sequence[float]
    y: Sequence[float]
    working_point: tuple[float, float]

    def png(self) -> bytes:
        figure = Figure((5, 4.5), layout="constrained")
        axes = figure.add_subplot(xlabel=self.x_label, ylabel=self.y_label, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        axes.plot(self.x, self.y)
        axes.plot(*self.working_point, "o", label="at the threshold")
        axes.grid()
        axes.legend(loc="best")
        file = io.BytesIO()
        figure.savefig(file, format="png", dpi=110)
        return file.getvalue()


def write_report(
    file: Path,
    *,
    title: str,
    facts: Mapping[str, object],
    headlines: Sequence[Headline],
    notes: Sequence[str],
    tables: Mapping[str, Table],
    curves: Sequence[Curve],
    galleries: Mapping[str, Gallery],
) -> None:
    """`tables` and `galleries` are keyed by their headings."""
    source = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    template = Environment(autoescape=True).from_string(source)
    page = template.render(
        title=title,
        facts=facts,
        headlines=headlines,
        notes=notes,
        tables=tables,
        all=ALL,
        curves=[(_embedded(curve.png(), "png"), f"{curve.y_label} against {curve.x_label}") for curve in curves],
        galleries={name: [(_thumbnail(rgb), caption) for rgb, caption in each] for name, each in galleries.items()},
    )
    replace_file(file, page.encode(errors="backslashreplace"))


def _thumbnail(rgb: np.ndarray) -> str:
    file = io.BytesIO()
    ImageOps.contain(Image.fromarray(rgb), THUMBNAIL).save(file, "JPEG", quality=88)
    return _embedded(file.getvalue(), "jpeg")


def _embedded(data: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
