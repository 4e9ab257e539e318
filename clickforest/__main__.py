"""Runs the command line as `python -m clickforest`."""

from clickforest.cli import main

if __name__ == "__main__":
    main()
