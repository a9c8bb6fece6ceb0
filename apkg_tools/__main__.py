"""The entry point of `apkg`."""

from apkg_tools.interrupts import run_program


def main() -> None:
    run_program("apkg_tools.cli")


if __name__ == "__main__":
    main()
