"""What `--out` holds: `<the image's subfolders>/<image>.<defect>.png`, and a folder for each `--write`."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from PIL import Image

from ..client import pictures
from ..core.errors import InputError
from ..core.imaging import masks
from ..core.results import Classification, Inspection
from ..core.store import manifest
from ..dataset.formats import coco, labelme


class Outputs:
    """No two images or defects share a file."""

    def __init__(self, out: Path, images: Sequence[Path], kinds: Collection[str] = ()) -> None:
        absolute = {path: Path(os.path.normpath(path.absolute())) for path in images}
        root = Path(os.path.commonpath([path.parent for path in absolute.values()]))
        stems = Counter(path.parent / path.stem for path in set(absolute.values()))
        self._names = {
            given: path.parent.relative_to(root) / (path.stem if stems[path.parent / path.stem] == 1 else path.name)
            for given, path in absolute.items()
        }
        for kind in {"coco", "labelme"}.intersection(kinds):
            if not manifest.is_vacant(out / kind):
                raise InputError(f"{out / kind} may hold your corrections: move it, or choose another --out")
        self._out, self._kinds = out, kinds
        self._coco = coco.Writer(out / "coco") if "coco" in kinds else None
        out.mkdir(parents=True, exist_ok=True)

    def write(self, image: Path, answer: Inspection | Classification) -> dict[str, Path]:
        """Returns the mask file of each defect that was found."""
        written = {}
        if "overlays" in self._kinds:
            picture = pictures.overlay(pictures.displayable(image), answer)
            Image.fromarray(picture).save(self._file("overlays", image, ".jpg"), quality=90)
        if isinstance(answer, Classification):
            return written
        found = {finding.defect: finding.mask for finding in answer.findings if finding.mask is not None}
        for defect, mask in found.items():
            name = re.sub(r"[^\w -]", lambda unsafe: f"%{ord(unsafe[0]):02X}", defect)
            written[defect] = self._file("", image, f".{name}.png")
            written[defect].write_bytes(masks.encode(mask))
        if "labelme" in self._kinds:
            labelme.write(image, self._file("labelme", image, image.suffix), found)
        if self._coco:
            self._coco.add(image, self._file("coco/images", image, image.suffix), found)
        return written

    def close(self) -> None:
        if self._coco:
            self._coco.save()

    def _file(self, folder: str, image: Path, ending: str) -> Path:
        file = self._out / folder / f"{self._names[image]}{ending}"
        file.parent.mkdir(parents=True, exist_ok=True)
        return file
