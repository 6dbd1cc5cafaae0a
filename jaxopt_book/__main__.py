"""The `jaxopt-book` command."""

import sys


def main() -> None:
    try:
        from jaxopt_book.harness import cli
    except ModuleNotFoundError as error:
        sys.exit(f"jaxopt-book: {error}")
    cli.main()


if __name__ == "__main__":
    main()
