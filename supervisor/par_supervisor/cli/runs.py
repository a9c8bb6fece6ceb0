import click


@click.group()
def runs() -> None:
    pass
