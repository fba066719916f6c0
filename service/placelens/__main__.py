"""Entry point of `python -m placelens`."""

from placelens.cli import main

main()
