"""The entry point of `par-worker`."""

from apkg_tools.interrupts import run_program


def main() -> None:
    run_program("par_worker.cli")


if __name__ == "__main__":
    main()
