from warnings import deprecated  # New in Python 3.13.


def total(cents, count):
    return cents * count


@deprecated("Use total.")
def cost(cents, count):
    return total(cents, count)
