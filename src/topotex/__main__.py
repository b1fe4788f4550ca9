"""`python -m topotex`."""

from topotex.cli import main

if __name__ == "__main__":
    main()
