"""Environments that a running agent asks for, with `ctx.install`. They hold nothing of PAR's."""
