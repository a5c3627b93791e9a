"""`python -m dimtensor`. The package has by now taken the current folder off `sys.path`."""

import sys

from dimtensor.tools.command import main

if __name__ == "__main__":
    sys.exit(main())
