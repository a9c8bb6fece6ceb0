"""The ReAct agent, its repo map and its search."""

import sys
from pathlib import Path

AGENTS = Path(__file__).parents[2] / "agents"
# The agent's folder is an import root, as it is in a worker.
sys.path.insert(0, str(AGENTS / "react"))
