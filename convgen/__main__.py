"""`python -m convgen`."""

from convgen.cli import main

if __name__ == "__main__":
    main()
