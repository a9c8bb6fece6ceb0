"""The entry point of `par-supervisor`."""

from apkg_tools.interrupts import run_program


def main() -> None:
    run_program("par_supervisor.cli")


if __name__ == "__main__":
    main()
