"""The memory agent: what it finds, and how its time grows. Run: make bench-memory"""

import sys
from pathlib import Path

# The agent's folder is an import root, as it is in a worker.
sys.path.insert(0, str(Path(__file__).parents[2] / "agents/memory"))
