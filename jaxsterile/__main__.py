"""`python -m jaxsterile` is the `jaxsterile` command."""

from jaxsterile.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
