"""`display()`: a picture goes to the call's images, and anything else to its output as text."""

from par_python_exec.program import figures
from par_python_exec.program.values import to_text


def display(*objects: object, **options: object) -> None:
    """Show each object, as in a notebook."""
    for each in objects:
        if not figures.send_picture(each):
            print(to_text(each))
