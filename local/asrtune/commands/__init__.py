"""The subcommands of `asrtune`. Each is imported only when it runs."""
