"""The folder that Triton polls. It holds copies, so nothing that happens to the repository can disturb a live model."""

import json
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path

from ..core.errors import InputError
from ..core.store import ensembles, manifest
from ..core.store.repository import CONFIG, DECIDE, step_name
from ..export import configs, releases
from .workspace import is_plain


class LiveFolder:
    """A release is named by its steps' common stem, NAME.RELEASE. Its steps reach `models` by renames."""

    def __init__(self, workspace: Path) -> None:
        self.models = workspace / "models"
        self._aside = workspace / "aside"  # Copies that Triton does not see.
        self.models.mkdir()
        self._aside.mkdir()

    def decide_step(self, release: str) -> Path:
        return self.models / f"{release}.{DECIDE}"

    def add(self, original: Path, engines: bool = True) -> list[str]:
        """Have Triton load the release of this decide step, and return the names of its steps.

        A copy that is already here is used again. Without `engines`, every graph runs on ONNX Runtime.
        """
        decide, aside = self.decide_step(original.stem), self._aside / original.name
        if not decide.exists():
            if not aside.exists():
                self._copy_whole(original, engines)
            for step in releases.steps_of(aside):
                step.rename(self.models / step.name)
        return [step.name for step in releases.steps_of(decide)]

    def remove_configs(self, release: str) -> list[str]:
        """Stop Triton from loading a release. Returns the names of its steps."""
        steps = list(self.models.glob(f"{release}.*"))
        for step in steps:
            (step / CONFIG).unlink(missing_ok=True)
        return [step.name for step in steps]

    def remove(self, release: str) -> None:
        for step in reversed(releases.steps_of(self.decide_step(release))):
            with suppress(FileNotFoundError):
                step.rename(self._aside / step.name)
        for step in self._aside.glob(f"{release}.*"):
            shutil.rmtree(step)

    def remove_ensemble(self, name: str) -> None:
        shutil.rmtree(self.models / name, ignore_errors=True)

    def point_at(self, release: str) -> None:
        releases.write_ensemble(self.decide_step(release), self._aside)

    def announce(self, name: str) -> None:
        """List a model that is not ready yet. A client then waits for it, and is not told that there is none."""
        (self.models / name).mkdir(exist_ok=True)

    def clear(self, kept: set[str]) -> None:
        """Empty the folder for a new Triton. The copies of the `kept` releases can be added again."""
        for folder in self.models.iterdir():
            shutil.rmtree(self._aside / folder.name, ignore_errors=True)
            folder.rename(self._aside / folder.name)
        for folder in self._aside.iterdir():
            if folder.stem not in kept:
                shutil.rmtree(folder)

    def _copy_whole(self, original: Path, engines: bool) -> None:
        with ExitStack() as on_failure:
            on_failure.callback(self.remove, original.stem)
            try:
                self._copy(original, engines)
            except (KeyError, TypeError) as error:
                raise InputError(f"{original / manifest.FILE} is damaged. Export the model again") from error
            except OSError as error:
                raise InputError(f"it cannot be copied: {error}") from error
            on_failure.pop_all()

    def _copy(self, original: Path, engines: bool) -> None:
        document = manifest.read(original, "release")
        if not (original / "1" / "model.py").is_file():  # Triton would wait for it for ever.
            raise InputError(f"{original} is damaged: it has no 1/model.py")
        for step in (*document["graphs"], DECIDE):
            name = step_name(document["model"], document["release"], step)
            if not is_plain(name) or Path(name).name != name or Path(name).stem != original.stem:
                raise InputError(f"{original} is damaged: its manifest names the step {name!r}")
            config = ensembles.read_config(original.with_name(name))
            copy = Path(shutil.copytree(original.with_name(name), self._aside / name, copy_function=shutil.copyfile))
            for folder in (copy, *filter(Path.is_dir, copy.rglob("*"))):
                folder.chmod(0o700)  # The repository may be read-only, and the copy must be movable.
            if not engines and config.backend == "tensorrt":
                configs.use_onnx_runtime(config)
                configs.write(copy, config)
        if not engines:
            # Edited as it is stored, since the release's own code must still be able to read it.
            file = self._aside / original.name / manifest.FILE
            stored = json.loads(file.read_bytes())
            del stored["engines"]
            manifest.replace_file(file, json.dumps(stored))
