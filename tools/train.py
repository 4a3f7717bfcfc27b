"""`tbx train` as a script, for launchers that want one."""

import sys

from toolbox.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
