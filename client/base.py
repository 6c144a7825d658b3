"""The methods that `Client` and `Embedded` share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar

from ..core.errors import InputError, ModelError
from ..core.imaging.images import Source
from ..core.inspection.request import Request
from ..core.results import Classification, Failure, Inspection
from ..dataset.examples import Supports, make_request
from . import calls, streams

T = TypeVar("T")


class BaseClient(ABC):
    """What `Client` and `Embedded` both offer. Use one in a `with` block, or call `close`."""

    def __init__(self, model: str | None, in_flight: int) -> None:
        if in_flight < 1:
            raise InputError(f"`in_flight` must be 1 or more, not {in_flight}")
        self.model = model
        self.in_flight = in_flight
        self._tasks: dict[str, str] = {}
        self._streams: set[calls.Call] = set()

    @abstractmethod
    def models(self) -> list[str]:
        """The sorted names that can be given as `model`."""

    @abstractmethod
    def describe(self, model: str) -> dict[str, Any]:
        """What a model is, as `looktwice info --json` prints it.

        Returns:
            A dict with `model`, `task` ("classify" or "inspect"), `release`, `target`, `precision` and `device`.
            A classifier adds its `classes` and `threshold`. An inspector adds `segmenters` and, for an enrolled
            product, `defects`: each maps names to thresholds. A server's older releases may lack some of these.

        Raises:
            InputError: There is no such model. The message lists those that there are.
        """

    def classify(self, image: Source, *, model: str | None = None, both_passes: bool = False) -> Classification:
        """Name the known class that an image shows, or say that it shows none.

        Args:
            image: A path, an image file's bytes, a PIL image, or a uint8 or uint16 array of shape [H, W] or
                [H, W, 1 to 4]. Colour is in RGB order, so convert OpenCV's BGR first.
            model: The default is the client's own `model`, and then "classify".
            both_passes: Run the second, prompted pass even when the first is sure, and return the picture it saw.

        Returns:
            A `Classification`. Its `label` is the class, or None for an unknown part or a faulty frame.

        Raises:
            InputError: The image or the model's name is wrong. Sending it again cannot help.
            ModelError: The model or its server gave no answer, or none in time.
        """
        return self._classify(model or self.model or "classify", image, both_passes)

    def inspect(
        self,
        image: Source,
        supports: Supports = (),
        *,
        model: str | None = None,
        good: Sequence[Source] = (),
        defects: Sequence[str] = (),
        threshold: float | None = None,
        gate: str | None = None,
        both_passes: bool = False,
        segmenter: str | None = None,
        all_masks: bool = False,
    ) -> Inspection:
        """Search an image for the defects that `supports` show, for enrolled ones, or for differences from `good`.

            answer = client.inspect("part.png", [("example.png", "example-mask.png", "scratch")])
            answer = client.inspect("part.png", good=["golden.png"])
            answer = client.inspect(frame, model="housing")
            reject = answer.verdict == "fail"

        Args:
            image: A path, an image file's bytes, a PIL image, or a uint8 or uint16 array of shape [H, W] or
                [H, W, 1 to 4]. Colour is in RGB order, so convert OpenCV's BGR first.
            supports: Up to 32 marked examples from the same camera, each a `Support` or a tuple (image, mask) or
                (image, mask, defect name). A mask is a picture of its image's size with the defect in white, a bool
                array, a LabelMe file or a `Box`. Supports of one name are pooled.
            model: The default is the client's own `model`, and then "inspect".
            good: A list of up to 32 defect-free images. Beside supports, they cut false alarms and lower the default
                threshold. Without supports they are golden samples, and the findings are "missing feature", "extra
                feature" and "misplaced feature".
            defects: A list of the enrolled defects to look for. With none, and no supports, all are looked for.
            threshold: From 0 to 1, in place of the model's own for every defect. A higher one passes more parts.
            gate: How a support's round trip becomes a confidence: "default", "paper" for the plain product
                p_forward x p_reverse x cycle_iou, or "off" for p_forward alone. Each has its own threshold.
            both_passes: Run the reverse pass even when the forward pass has decided, and return what it drew.
            segmenter: "trained" or "general", to use that one alone. The default tries them in that order.
            all_masks: As `both_passes`, and return the masks of supports' defects that stay below the threshold too.

        Returns:
            An `Inspection`, with a `verdict` of "pass" or "fail" and one `Finding` for each defect looked for. An
            enrolled product adds a missing, extra or misplaced feature only when it finds one.

        Raises:
            InputError: An image, a mask or an option is wrong. Sending it again cannot help.
            ModelError: The model or its server gave no answer, or none in time. The part has not passed.
        """
        request = make_request(supports, good, defects, threshold, gate, both_passes, segmenter, all_masks)
        return self._inspect(model or self.model or "inspect", image, request)

    def classify_many(
        self, images: Iterable[Source], *, model: str | None = None, both_passes: bool = False
    ) -> Generator[Classification | Failure, None, None]:
        """`classify` each of `images`, which may be endless, with up to `in_flight` at work together.

        Another thread reads `images`, and copies each before it takes the next, so a camera may reuse its buffer.
        Closing the stream gives up the images that it has taken and not answered.

        Yields:
            One answer for each image, in order, as soon as it and those before it are done. An image that gets no
            answer yields a `Failure`, and the stream goes on, also through a time when the server is down.

        Raises:
            InputError: At the first answer, if the model is not there or is not a classifier.
        """
        name = model or self.model or "classify"
        return self._stream(name, "classify", lambda image: self._classify(name, image, both_passes), images)

    def inspect_many(
        self,
        images: Iterable[Source],
        supports: Supports = (),
        *,
        model: str | None = None,
        good: Sequence[Source] = (),
        defects: Sequence[str] = (),
        threshold: float | None = None,
        gate: str | None = None,
        both_passes: bool = False,
        segmenter: str | None = None,
        all_masks: bool = False,
    ) -> Generator[Inspection | Failure, None, None]:
        """`inspect` each of `images`, with the same options. `supports` and `good` are read once, at this call.

        `images` is read, and the stream is closed, as `classify_many` describes.

        Yields:
            One `Inspection` for each image, in order, as soon as it and those before it are done. An image that gets
            no answer yields a `Failure`, and the stream goes on. Such a part has not passed.

        Raises:
            InputError: An example or an option is wrong, or the model is not there or is not an inspector.
        """
        name = model or self.model or "inspect"
        request = make_request(supports, good, defects, threshold, gate, both_passes, segmenter, all_masks)
        return self._stream(name, "inspect", lambda image: self._inspect(name, image, request), images)

    def close(self) -> None:
        """End the open streams, and free the connection or the loaded models."""
        for call in list(self._streams):
            call.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _require(self, model: str, task: str) -> None:
        """Raise unless `model` is there and does `task`."""
        if self._tasks.get(model) != task:
            self._tasks[model] = self.describe(model)["task"]
        if self._tasks[model] != task:
            raise InputError(f"the model {model!r} is for {self._tasks[model]}, not {task}")

    @abstractmethod
    def _classify(self, model: str, image: Source, both_passes: bool) -> Classification: ...

    @abstractmethod
    def _inspect(self, model: str, image: Source, request: Request) -> Inspection: ...

    def _stream(
        self, model: str, task: str, answer: Callable[[Source], T], images: Iterable[Source]
    ) -> Generator[T | Failure, None, None]:
        call = calls.current()
        self._streams.add(call)
        try:
            with suppress(ModelError):  # A server that is down may come back, so each image asks for itself.
                call.run(self._require, model, task)
            yield from streams.stream(answer, images, self.in_flight, call)
        finally:
            self._streams.discard(call)
