"""python3 -m asrtune.stages.lock FD FOLDER: lock an experiment on the shell's descriptor.

The lock belongs to the open file, so it lasts exactly as long as the shell that holds it.
"""

import fcntl
import sys

if __name__ == "__main__":
    try:
        fcntl.flock(int(sys.argv[1]), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        sys.exit(f"error: Another run is using {sys.argv[2]}. Wait for it, or give another --tag.")
