"""`python -m supervisor`."""

from supervisor._cli import main

if __name__ == "__main__":
    main()
