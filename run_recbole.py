"""The same as `multitap run`."""

from recbole_multitap.cli.run import run

if __name__ == "__main__":
    run()
