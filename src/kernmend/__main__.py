"""Run the command line as `python -m kernmend`."""

import sys

from kernmend.cli import main

if __name__ == "__main__":
    sys.exit(main())
