"""The one failure that goes back to the model instead of to the caller."""


class ActionFailed(Exception):
    """An action did nothing. The message tells the model why, and what to do instead."""
