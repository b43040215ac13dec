"""`python -m recbole_multitap` is the same as `multitap`."""

from recbole_multitap.cli import main

main(prog_name="multitap")
