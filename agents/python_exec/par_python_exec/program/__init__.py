"""The program that runs on the untrusted side: the template, the sessions and the Docker relay.

The sessions and the relay import only the standard library, so that an empty session stays small
and any Python image can run them. Only `template` and `filters` also use PAR's sandbox.
"""
