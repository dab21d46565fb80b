"""`python -m uniaug_gpu`, the same as `uniaug`."""

from uniaug_gpu.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
