"""The program that runs on the untrusted side: the template, the sessions and the Docker relay.

It imports only the standard library, so that an empty session stays small and any Python image
can run it.
"""
