"""`python -m looktwice.cli`, for launchers such as accelerate's."""

from .main import main

main()
