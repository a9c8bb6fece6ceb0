"""A matplotlib backend that draws with Agg, and whose `plt.show()` returns the figures."""

from matplotlib.backends.backend_agg import FigureCanvasAgg

from par_python_exec.program.figures import send_open_figures

FigureCanvas = FigureCanvasAgg


def show(*, block: bool | None = None) -> None:
    send_open_figures()
