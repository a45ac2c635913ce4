"""The command line that the simulation and the chaos run share."""

import argparse


def seed(text):
    if not (text.isdecimal() and int(text) > 0):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1 up, not {text!r}")
    return int(text)


def read_seeds(program):
    """Returns the first seed, and the last or None."""
    parser = argparse.ArgumentParser(program, usage="%(prog)s [SEEDS=100 | SEED=7]")
    parser.add_argument("first", metavar="SEED", type=seed)
    parser.add_argument("last", metavar="SEEDS", type=seed, nargs="?")
    given = parser.parse_args()
    return given.first, given.last
