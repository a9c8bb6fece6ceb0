"""What the calls of one worker share, behind their `Context`."""
