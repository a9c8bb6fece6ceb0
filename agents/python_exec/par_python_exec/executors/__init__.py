"""The three places a session can run: in this process, in a confined fork, or in a container."""
