"""Errors that the user can fix, which are reported without a traceback."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """An error that the user can fix. Its message says what is wrong, where, and the remedy."""


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exit an entry point with a plain message on a user error, a missing file or a full disk."""
    try:
        yield
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:  # a library is imported only when it is needed
        sys.exit(f"error: this needs {error.name}, which is not installed. See docs/install.md.")
    except KeyboardInterrupt:
        sys.exit(130)
