"""`tbx test` as a script, for launchers that want one."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
