"""`python -m bayesnb` is the `bayesnb` command."""

from bayesnb.cli import main

if __name__ == "__main__":
    main()
