"""The failure of an action, which goes back to the model."""


class ActionFailed(Exception):
    """An action did nothing. The message tells the model why, and what to do instead."""
