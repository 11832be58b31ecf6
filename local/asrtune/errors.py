"""Mistakes that the user can mend, told without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """The message names what is wrong, where, and the remedy."""


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Wraps every entry point. A missing file or a full disk is no bug of ours either."""
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:  # a library is imported only when it is needed
        sys.exit(f"error: this needs {error.name}, which is not installed. See docs/install.md.")
    except KeyboardInterrupt:
        sys.exit(130)
