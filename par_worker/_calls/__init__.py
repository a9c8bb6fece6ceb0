"""`ctx.call`: to the workers of other agents, and to remote A2A agents."""
