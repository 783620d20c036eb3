"""The command line as `python -m evenhand`."""

from evenhand.cli.main import app

if __name__ == "__main__":
    app(prog_name="evenhand")
