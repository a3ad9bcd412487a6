"""`python -m bitwright` is the `bitwright` command."""

from bitwright_command import main

if __name__ == "__main__":
    main()
