"""Where `inspect --out` puts masks: `OUT/<the image's subfolders>/<image>.<defect>.png`."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..core import masks
from ..core.results import Inspection


class MaskFiles:
    """No two images or defects share a file."""

    def __init__(self, out: Path, images: Sequence[Path]) -> None:
        absolute = {path: Path(os.path.normpath(path.absolute())) for path in images}
        root = Path(os.path.commonpath([path.parent for path in absolute.values()]))
        stems = Counter(path.parent / path.stem for path in set(absolute.values()))
        self._prefixes = {
            given: out
            / path.parent.relative_to(root)
            / (path.stem if stems[path.parent / path.stem] == 1 else path.name)
            for given, path in absolute.items()
        }
        out.mkdir(parents=True, exist_ok=True)

    def write(self, image: Path, answer: Inspection) -> dict[str, Path]:
        """The file of each defect that was found."""
        prefix, written = self._prefixes[image], {}
        for finding in answer.findings:
            if finding.mask is not None:
                name = re.sub(r"[^\w -]", lambda unsafe: f"%{ord(unsafe[0]):02X}", finding.defect)
                written[finding.defect] = file = prefix.with_name(f"{prefix.name}.{name}.png")
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(masks.encode(finding.mask))
        return written
