"""`python -m fastkmeans`, the same as the `fastkmeans` command."""

from fastkmeans.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
