"""A small project with a bug, and short ways to script the ReAct agent's model."""

import subprocess
from pathlib import Path

AGENTS = Path(__file__).parents[2] / "agents"

SHOP = {
    "README.md": "# Shop\n\nPrices are kept in whole cents.\n",
    "shop/__init__.py": "",
    "shop/cart.py": (
        "from shop.pricing import apply_discount\n\n\n"
        "class Cart:\n"
        '    """What a customer is about to buy."""\n\n'
        "    def __init__(self, prices):\n"
        "        self.prices = prices\n\n"
        "    def total(self, percent=0):\n"
        "        return apply_discount(sum(self.prices), percent)\n"
    ),
    "shop/pricing.py": (
        "def apply_discount(cents, percent):\n"
        '    """Take a percentage off a price."""\n'
        "    return cents - cents * percent // 10\n"
    ),
    "tests/test_cart.py": (
        "from shop.cart import Cart\n\n\n"
        "def test_discount():\n"
        "    assert Cart([600, 400]).total(percent=5) == 950\n"
    ),
}
PYTEST = 'import pytest; pytest.main(["-q"])'


def act(action, /, **given):
    return {"thought": f"I will {action}.", "action": action, "input": given}


def finish(answer="Done.", **more):
    return act("finish", answer=answer, **more)


FIX = act("edit_file", path="shop/pricing.py", old="// 10\n", new="// 100\n")


def write_files(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return folder


def git_apply(folder, diff):
    subprocess.run(["git", "init", "-q"], cwd=folder, check=True)
    command = ["git", "-c", "core.autocrlf=false", "apply", "--whitespace=nowarn", "-"]
    subprocess.run(command, cwd=folder, input=diff.encode(), check=True)
