"""What the agent knows about the code without reading it all: the map and the search."""
