import sys

from cosal_dask.cli import main

if __name__ == "__main__":
    sys.exit(main())
