"""The `looktwice` command: its verbs, and how errors become exit statuses."""

import io
import os
import signal
import sys

import typer

from .commands import (
    classify,
    convert,
    demo,
    engines,
    enroll,
    evaluate,
    export,
    info,
    inspect,
    rollback,
    sentences,
    serve,
    train_classifier,
    train_segmenter,
    ui,
)

# The extra that brings each package which a command may find missing.
EXTRAS = {
    "accelerate": "train",
    "jinja2": "train",
    "matplotlib": "train",
    "onnx": "train",
    "onnxscript": "train",
    "pycocotools": "train",
    "safetensors": "train",
    "scipy": "train",
    "torch": "train",
    "torchvision": "train",
    "transformers": "train",
    "onnxruntime": "cpu",
    "psutil": "triton",
    "gradio": "ui",
}

app = typer.Typer(
    help="Vision models that know when not to trust themselves.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
train = typer.Typer(help="Train a model.", no_args_is_help=True, rich_markup_mode=None)

app.command()(demo.demo)
train.command()(train_classifier.classifier)
train.command()(train_segmenter.segmenter)
app.add_typer(train, name="train")
app.command()(sentences.sentences)
app.command()(convert.convert)
app.command()(enroll.enroll)
app.command()(export.export)
app.command()(engines.engines)
app.command()(rollback.rollback)
app.command()(serve.serve)
app.command()(classify.classify)
app.command()(inspect.inspect)
app.command()(evaluate.evaluate)
app.command()(info.info)
app.command()(ui.ui)


def main() -> None:
    """Exit with 0 when every input was answered, 1 when any failed, and 2 for a wrong call."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Names may be in a script that the terminal lacks.
    for stop in (signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)):
        if signal.getsignal(stop) is signal.SIG_DFL:
            signal.signal(stop, signal.default_int_handler)  # Unwind, so that clean-ups run.
    try:
        app()
    except Exception as error:
        from ..client.printing import print_error
        from ..core.errors import InputError, LooktwiceError

        if isinstance(error, ModuleNotFoundError) and error.name in EXTRAS:
            extra = EXTRAS[str(error.name)]
            print_error(
                f'this needs {error.name}: install looktwice with its "{extra}" extra, as in pip install ".[{extra}]"'
            )
        elif isinstance(error, LooktwiceError | OSError):
            print_error(error)
        else:
            raise
        sys.exit(2 if isinstance(error, InputError) else 1)
